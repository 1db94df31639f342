//! Symmetric heaps in files.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use testkit::{Job, assert_fails, directory, faults, is_rank, rank, signals, team_of};
use unisono::{Context, ErrorKind, Medium, Result, SymmetricHeap, Team};

const BYTES: usize = 64 << 10;
/// Where format 1 has its data, and the pointers to its books.
const DATA: u64 = 64 << 10;
const POINTERS: [u64; 2] = [4096, 8192];

/// A pattern for files that outlast a job. The test's own process starts without any.
fn lasting(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("heaps").join(name);
    if !is_rank() {
        fs::remove_dir_all(&folder).ok();
        fs::create_dir_all(&folder).unwrap();
    }
    folder.join("part-%r.heap")
}

/// The heap of that name in the job's own folder.
fn open(team: &Team, name: &str, bytes: usize) -> Result<SymmetricHeap> {
    team.heap(bytes, Medium::File(&directory().join(name)))
}

fn file_of(name: &str, rank: u32) -> PathBuf {
    directory().join(format!("{name}.{rank}"))
}

/// Allocates a named block, and puts the number in it on the next member.
fn record(heap: &SymmetricHeap, number: u64) -> Result<()> {
    let (team, block) = (heap.team(), heap.allocate::<u64>(2)?.expect("there is room"));
    block.put((team.rank() + 1) % team.size(), 0, &[number, team.rank().into()])?;
    heap.name(&block, &format!("record {number}"))
}

/// How many there are, from number 0 on. It checks those of the next member.
fn records(heap: &SymmetricHeap) -> u64 {
    let team = heap.team();
    let blocks = (0..).map_while(|number| Some((number, heap.find::<u64>(&format!("record {number}"))?)));
    let check = |(number, block): &(u64, unisono::Window<u64>)| {
        let mut found = [0; 2];
        block.get((team.rank() + 1) % team.size(), 0, &mut found).unwrap();
        assert_eq!(found, [*number, team.rank().into()]);
    };
    blocks.inspect(check).count() as u64
}

#[test]
fn a_later_job_on_other_nodes_finds_the_data_the_blocks_and_the_gaps() {
    let pattern = lasting("later");
    let job = |nodes: &[u32]| Job::on_nodes(nodes).env("UNISONO_TRANSPORTS", "shm,tcp");
    job(&[0, 0, 0, 1]).run(|context| {
        let heap = context.world().heap(BYTES, Medium::File(&pattern)).unwrap();
        let gap = heap.allocate::<u8>(1000).unwrap().unwrap();
        gap.put(rank(), 0, &[9; 1000]).unwrap();
        (0..3).for_each(|number| record(&heap, number).unwrap());
        gap.close().unwrap();
        heap.close().unwrap();
        let facts = fs::metadata(pattern.with_file_name(format!("part-{}.heap", rank()))).unwrap();
        assert_eq!(facts.mode() & 0o777, 0o600);
        assert!(facts.blocks() * 512 >= DATA + BYTES as u64, "the file has holes");
    });
    job(&[0, 1, 1, 0]).run(|context| {
        let heap = context.world().heap(0, Medium::File(&pattern)).unwrap();
        assert_eq!((records(&heap), heap.memory().len()), (3, BYTES));
        let (gap, mut found) = (heap.allocate::<u8>(1000).unwrap().unwrap(), [1; 1000]);
        gap.get(rank(), 0, &mut found).unwrap();
        assert_eq!((gap.as_ptr(), found), (heap.memory().cast(), [0; 1000]));
        record(&heap, 3).unwrap();
        heap.flush().unwrap();
        assert_eq!(records(&heap), 4);
        context.world().barrier().unwrap();
    });
}

#[test]
fn a_kill_amid_flushes_leaves_all_members_with_one_of_the_last_two() {
    let pattern = lasting("killed");
    let progress = pattern.with_file_name("flushed");
    let reopen = |context: &Context| {
        let heap = context.world().heap(16 * BYTES, Medium::File(&pattern)).unwrap();
        let flushed = fs::read_to_string(&progress).map_or(0, |text| text.parse().unwrap());
        let count = records(&heap);
        assert!((flushed..=flushed + 1).contains(&count), "{count} records after {flushed} flushes");
        context.world().barrier().unwrap();
        (rank() == 0).then(|| fs::write(&progress, count.to_string()).unwrap());
        (heap, count)
    };
    for delay in [0, 300, 1100, 2900].map(Duration::from_micros) {
        Job::new(3).losing(1, libc::SIGKILL).run(|context| {
            let (heap, first) = reopen(context);
            let outcome = (first..).try_for_each(|number| {
                record(&heap, number).and_then(|()| heap.flush())?;
                match rank() {
                    0 => fs::write(&progress, (number + 1).to_string()).unwrap(),
                    1 if number == first => {
                        drop(thread::spawn(move || (thread::sleep(delay), faults::die())))
                    }
                    _ => {}
                }
                Ok(())
            });
            assert_fails(outcome, ErrorKind::PeerLost, &[]);
        });
    }
    Job::new(3).run(|context| reopen(context).0.close().unwrap());
}

#[test]
fn members_one_flush_apart_open_alike_and_two_apart_are_refused() {
    Job::new(2).run(|context| {
        let (world, own) = (context.world(), file_of("heap", rank()));
        let add_record = |number| {
            let heap = open(&world, "heap", BYTES).unwrap();
            assert_eq!(records(&heap), number);
            record(&heap, number).and_then(|()| heap.close()).unwrap();
            fs::read(&own).unwrap()
        };
        let set_back = |who, bytes: &[u8]| (rank() == who).then(|| fs::write(&own, bytes).unwrap());
        let (first, _) = (add_record(0), add_record(1));
        set_back(1, &first);
        // Rank 0 has a second flush that rank 1 has not. Next, rank 1 alone completes another second flush.
        let (ahead, heap) = (fs::read(&own).unwrap(), open(&world, "heap", 0).unwrap());
        heap.allocate_block(5000, 8).and_then(|_| heap.close()).unwrap();
        set_back(0, &ahead);
        add_record(1);
        add_record(2);
        set_back(1, &first);
        assert_fails(open(&world, "heap", 0), ErrorKind::InvalidArgument, &["does not fit the other files"]);
    });
}

/// Rank 1 spoils its file. Every member must get the error, and no file may change.
#[track_caller]
fn assert_refused(world: &Team, words: &[&str], spoil: impl Fn(&Path)) {
    let own = file_of("heap", rank());
    let whole = fs::read(&own).unwrap();
    (rank() == 1).then(|| spoil(&own));
    let before = fs::read(&own).ok();
    assert_fails(open(world, "heap", BYTES), ErrorKind::InvalidArgument, &[&["heap.1: "], words].concat());
    assert!(fs::read(&own).ok() == before, "the file has changed");
    fs::write(&own, whole).unwrap();
    world.barrier().unwrap();
}

#[test]
fn a_file_that_is_damaged_foreign_or_missing_is_refused_on_all_and_left_alone() {
    Job::new(2).run(|context| {
        let world = context.world();
        for name in ["other", "heap"] {
            let heap = open(&world, name, BYTES).unwrap();
            record(&heap, 0).and_then(|()| heap.close()).unwrap();
        }
        let edit = |path: &Path| File::options().read(true).write(true).open(path).unwrap();
        let flip = |at: u64, bits: u8| {
            move |path: &Path| {
                edit(path).write_all_at(&[fs::read(path).unwrap()[at as usize] ^ bits], at).unwrap()
            }
        };
        let replace_with = |name, rank| move |path: &Path| _ = fs::copy(file_of(name, rank), path).unwrap();
        let (books, len) = (DATA + BYTES as u64, fs::metadata(file_of("heap", rank())).unwrap().len());

        assert_refused(&world, &["not a heap's file"], |path| fs::write(path, "a thesis").unwrap());
        assert_refused(&world, &["not a heap's file"], |path| fs::write(path, "").unwrap());
        assert_refused(&world, &["is missing", "rank 0"], |path| fs::remove_file(path).unwrap());
        assert_refused(&world, &["the file of rank 0, and this is rank 1"], replace_with("heap", 0));
        assert_refused(&world, &["belongs to another heap"], replace_with("other", 1));
        assert_refused(&world, &["has format 3", "upgrade"], flip(8, 2));
        for len in [20, POINTERS[1], books - 1, len - 1] {
            assert_refused(&world, &["truncated"], |path| edit(path).set_len(len).unwrap());
        }
        let pointers = POINTERS.into_iter().flat_map(|pointer| pointer..pointer + 8);
        for at in (12..80).chain(pointers).chain(books..len) {
            assert_refused(&world, &["damaged"], flip(at, 0x10));
        }
        assert_eq!(records(&open(&world, "heap", BYTES).unwrap()), 1);
        world.barrier().unwrap();
    });
}

#[test]
fn files_are_refused_to_another_team_size_a_greater_size_and_a_second_user() {
    Job::new(3).run(|context| {
        let world = context.world();
        assert_fails(open(&world, "heap", 0), ErrorKind::InvalidArgument, &["no such file"]);
        let heap = open(&world, "heap", BYTES).unwrap();
        assert_fails(open(&world, "heap", BYTES), ErrorKind::System, &["in use"]);
        heap.close().unwrap();
        assert_fails(open(&world, "heap", 2 * BYTES), ErrorKind::InvalidArgument, &["cannot grow"]);
        if rank() < 2 {
            let refused = open(&team_of(context, &[0, 1]), "heap", BYTES);
            assert_fails(refused, ErrorKind::InvalidArgument, &["a team of 3, and this team has 2"]);
        }
        open(&world, "heap", BYTES / 2).unwrap().close().unwrap();
    });
}

#[test]
fn a_heap_that_one_member_cannot_make_leaves_no_file() {
    Job::new(2).run(|context| {
        let (world, folder) = (context.world(), directory().join("0"));
        fs::create_dir_all(&folder).unwrap();
        assert_fails(open(&world, "%r/heap", BYTES), ErrorKind::System, &["1/heap", "No such file"]);
        assert_fails(open(&world, "0/heap", 1 << 55), ErrorKind::System, &["0/heap", "are free"]);
        let limit = libc::rlimit { rlim_cur: DATA, rlim_max: DATA };
        // SAFETY: the pointer is valid.
        assert!(rank() == 0 || unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) } == 0);
        assert_fails(open(&world, "0/heap", BYTES), ErrorKind::System, &["0/heap.1", "ulimit -f"]);
        signals::meet("refused", 2);
        assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
    });
}

#[test]
fn a_set_that_a_kill_left_partly_made_is_completed() {
    Job::new(3).run(|context| {
        let world = context.world();
        let heap = open(&world, "first", BYTES).unwrap();
        // Rank 1 alone has given its file the name.
        (rank() == 1).then(|| fs::copy(file_of("first", 1), file_of("heap", 1)).unwrap());
        heap.close().unwrap();
        assert_fails(open(&world, "heap", 0), ErrorKind::InvalidArgument, &["is missing"]);
        assert_fails(open(&world, "heap", 2 * BYTES), ErrorKind::InvalidArgument, &["cannot grow"]);
        assert_eq!(file_of("heap", rank()).exists(), rank() == 1);
        let heap = open(&world, "heap", BYTES / 2).unwrap();
        record(&heap, 0).and_then(|()| heap.close()).unwrap();
        let heap = open(&world, "heap", 0).unwrap();
        assert_eq!((records(&heap), heap.memory().len()), (1, BYTES));
        heap.close().unwrap();
    });
}

#[test]
fn no_file_points_to_a_flush_that_one_member_could_not_write() {
    Job::new(2).run(|context| {
        let heap = open(&context.world(), "heap", BYTES).unwrap();
        let pointers = || fs::read(file_of("heap", rank())).unwrap()[..DATA as usize].to_vec();
        let (before, limit) = (pointers(), libc::rlimit { rlim_cur: DATA, rlim_max: DATA });
        // SAFETY: the pointer is valid.
        assert!(rank() == 0 || unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) } == 0);
        assert_fails(heap.flush(), ErrorKind::System, &["heap.1", "ulimit -f"]);
        assert!(pointers() == before);
    });
}

#[test]
fn a_close_that_is_refused_for_a_window_has_flushed() {
    Job::new(2).run(|context| {
        let heap = open(&context.world(), "heap", BYTES).unwrap();
        record(&heap, 0).unwrap();
        let _forgotten = heap.find::<u64>("record 0");
        assert_fails(heap.close(), ErrorKind::InvalidArgument, &["still has windows"]);
        fs::copy(file_of("heap", rank()), file_of("copy", rank())).unwrap();
        let copy = open(&context.world(), "copy", 0).unwrap();
        assert_eq!(records(&copy), 1);
        copy.close().unwrap();
    });
}

#[test]
fn an_edition_that_claims_terabytes_of_a_sparse_file_is_refused_unread() {
    Job::new(1).run(|context| {
        open(&context.world(), "heap", BYTES).unwrap().close().unwrap();
        let (file, books) =
            (File::options().write(true).open(file_of("heap", 0)).unwrap(), DATA + BYTES as u64);
        file.set_len(1 << 42).unwrap();
        // Its length, and then also that of its first name.
        for (at, word) in [(0, 1_u64 << 41), (16, 0), (24, 8), (32, u32::MAX.into())] {
            file.write_all_at(&word.to_le_bytes(), books + at).unwrap();
            assert_fails(open(&context.world(), "heap", 0), ErrorKind::InvalidArgument, &["damaged"]);
        }
    });
}

#[test]
fn a_path_must_name_a_file_and_a_link_must_lead_to_one() {
    Job::new(1).run(|context| {
        let world = context.world();
        std::env::set_current_dir(directory()).unwrap();
        let open = |pattern| world.heap(BYTES, Medium::File(Path::new(pattern)));
        for folder in ["", "./"] {
            assert_fails(open(folder), ErrorKind::InvalidArgument, &["names no file"]);
        }
        std::os::unix::fs::symlink("0%-0", "link.0").unwrap();
        assert_fails(open("link"), ErrorKind::InvalidArgument, &["a link to a file that is missing"]);
        let heap = open("%r%-%r").unwrap();
        record(&heap, 0).and_then(|()| heap.close()).unwrap();
        assert_eq!(records(&open("link").unwrap()), 1);
    });
}

/// Every later release must open these files, so they are never made again.
#[test]
fn the_files_of_format_1_open() {
    let fixtures = [include_bytes!("format-1/heap.0"), include_bytes!("format-1/heap.1")];
    Job::new(2).run(|context| {
        fs::write(file_of("heap", rank()), fixtures[rank() as usize]).unwrap();
        let heap = open(&context.world(), "heap", 0).unwrap();
        assert_eq!((records(&heap), heap.memory().len()), (2, 4096));
        // A block without a name comes first, and then a gap.
        let (nameless, mut text) = (heap.memory().cast::<u8>(), [0; 8]);
        // SAFETY: the heap is longer than that.
        unsafe { nameless.copy_to(text.as_mut_ptr(), text.len()) };
        assert_eq!(&text, b"format 1");
        assert_eq!(heap.allocate::<u8>(200).unwrap().unwrap().as_ptr(), nameless.wrapping_add(128));
        heap.free_block(nameless).and_then(|()| heap.close()).unwrap();
    });
}
