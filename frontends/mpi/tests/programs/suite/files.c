/* MPI-IO, which in ROMIO is built on the profiling interface's collectives. It writes in the current folder.
 */
#include "suite.h"

void files(void) {
    enum { COUNT = 1000 };
    int mine[COUNT], again[COUNT], all[COUNT * MOST_RANKS];
    MPI_File file;
    MPI_Datatype column;
    MPI_Request requests[2];
    for (int index = 0; index < COUNT; index++)
        mine[index] = index * ranks + me;
    MPI_Type_create_subarray(2, (int[]){COUNT, ranks}, (int[]){COUNT, 1}, (int[]){0, me}, MPI_ORDER_C,
                             MPI_INT, &column);
    column = committed(column);
    OK(MPI_File_open(WORLD, "columns", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                     MPI_INFO_NULL, &file));
    OK(MPI_File_set_view(file, 0, MPI_INT, column, "native", MPI_INFO_NULL));
    OK(MPI_File_write_all(file, mine, COUNT, MPI_INT, MPI_STATUS_IGNORE));
    OK(MPI_File_sync(file));
    RUN(BARRIER, MPI_Barrier(WORLD));
    OK(MPI_File_sync(file));

    /* For this, ROMIO issues and tests collectives from inside MPI's progress. */
    OK(MPI_File_iread_at_all(file, 0, again, COUNT, MPI_INT, &requests[0]));
    RUN(BARRIER, MPI_Ibarrier(WORLD, &requests[1]));
    OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    CHECK(memcmp(again, mine, sizeof mine) == 0);

    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    OK(MPI_File_read_all(file, all, COUNT * ranks, MPI_INT, MPI_STATUS_IGNORE));
    for (int index = 0; index < COUNT * ranks; index++)
        CHECK(all[index] == index);
    OK(MPI_File_close(&file));
    MPI_Type_free(&column);
}
