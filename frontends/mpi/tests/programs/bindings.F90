! One program for each of Fortran's bindings: mpif.h, and with -DMODULE or -DF08 the two modules.
! counterpart.c makes the same calls in C.
#ifdef F08
#define HANDLE(name) type(name)
#else
#define HANDLE(name) integer
#endif

module digits
#if defined(F08)
  use mpi_f08
#elif defined(MODULE)
  use mpi
#else
  include 'mpif.h'
#endif
contains
  ! Writes the digits of the second number after those of the first, so it does not commute.
#ifdef F08
  subroutine append(first_address, second_address, length, datatype)
    use, intrinsic :: iso_c_binding, only: c_ptr, c_f_pointer
    type(c_ptr), value :: first_address, second_address
    integer :: length
    integer, pointer :: first(:), second(:)
#else
  subroutine append(first, second, length, datatype)
    integer :: length, first(length), second(length)
#endif
    HANDLE(MPI_Datatype) :: datatype
#ifdef F08
    call c_f_pointer(first_address, first, [length])
    call c_f_pointer(second_address, second, [length])
#endif
    if (datatype /= MPI_INTEGER) error stop 'the operation was given another datatype'
    second = first * 10**(int(log10(second + 0.5)) + 1) + second
  end subroutine
end module

program bindings
  use digits
  implicit none
  integer :: me, ranks, error, rank, round, number(1), slot
  integer, allocatable, asynchronous :: from(:), into(:), ones(:), offsets(:)
  double precision :: total(1), pair(2)
  logical :: truth(2)
  HANDLE(MPI_Op) :: op
  HANDLE(MPI_Comm) :: copy
  HANDLE(MPI_Request) :: requests(3)
  HANDLE(MPI_Datatype), allocatable :: types(:)

  call MPI_Init(error)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, error)
  call MPI_Comm_rank(copy, me, error)
  call MPI_Comm_size(copy, ranks, error)

  total = me + 0.5d0
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, copy, error)
  if (total(1) /= ranks**2 / 2d0) error stop 'sum'
  truth = [me == 0, .true.]
  call MPI_Allreduce(MPI_IN_PLACE, truth, 2, MPI_LOGICAL, MPI_LAND, copy, error)
  if (truth(1) .or. .not. truth(2)) error stop 'logical and'
  pair = [min(me, 1), me]
  call MPI_Allreduce(MPI_IN_PLACE, pair, 1, MPI_2DOUBLE_PRECISION, MPI_MAXLOC, copy, error)
  if (any(pair /= 1)) error stop 'maxloc'

  call MPI_Op_create(append, .false., op, error)
  number = me + 1
  call MPI_Scan(MPI_IN_PLACE, number, 1, MPI_INTEGER, op, copy, error)
  if (number(1) /= 123456789 / 10**(8 - me)) error stop 'scan'
  call MPI_Op_free(op, error)

  ! Open MPI's bindings of alltoallw keep arrays in the request that they are given.
  ones = [(1, rank=1, ranks)]
  offsets = [(4 * rank, rank=0, ranks - 1)]
  types = [(MPI_INTEGER, rank=1, ranks)]
  from = [(10 * me + rank, rank=0, ranks - 1)]
  allocate (into(ranks))
  do round = 1, 20
    into = -1
    call MPI_Ibarrier(copy, requests(1), error)
    call MPI_Irecv(number, 1, MPI_INTEGER, MPI_PROC_NULL, 0, copy, requests(2), error)
#ifdef PERSISTENT
    if (mod(round, 2) == 0) then
      call MPI_Alltoallw_init(from, ones, offsets, types, into, ones, offsets, types, copy, MPI_INFO_NULL, &
                              requests(3), error)
      call MPI_Start(requests(3), error)
    else
#endif
      call MPI_Ialltoallw(from, ones, offsets, types, into, ones, offsets, types, copy, requests(3), error)
#ifdef PERSISTENT
    end if
#endif
    call MPI_Waitany(3, requests, slot, MPI_STATUS_IGNORE, error)
    call MPI_Waitall(3, requests, MPI_STATUSES_IGNORE, error)
    if (requests(1) /= MPI_REQUEST_NULL) error stop 'request'
    if (requests(3) /= MPI_REQUEST_NULL) call MPI_Request_free(requests(3), error)
    if (any(into /= [(10 * rank + me, rank=0, ranks - 1)])) error stop 'alltoallw'
  end do

  call MPI_Comm_free(copy, error)
  call MPI_Finalize(error)
  write (0, '(a)') 'counted=allreduce calls=2', 'counted=scan calls=1', 'counted=barrier calls=20', &
    'counted=alltoallv calls=20'
end program
