//! The files by themselves: what survives a crash, and that damage never passes for data.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use bytes::Bytes;
use zabra_proto::entry::Payload;
use zabra_proto::{Batch, Entry, Head, LogId, Vote};
use zabra_store::{DataDirectory, Log, Page, Pages, Store, StoreError, Synced, snapshot};

fn open(directory: &Path) -> Result<Store, StoreError> {
    DataDirectory::lock(directory, directory)?.open(1, 77)
}

fn durably(write: impl FnOnce(Synced)) {
    let (sender, synced) = mpsc::channel();
    write(Box::new(move |result| sender.send(result).unwrap()));
    synced.recv().unwrap().unwrap();
}

fn entry(term: u64, index: u64, bytes: usize) -> Entry {
    let batch = Batch { commands: vec![index as u8; bytes].into(), ..Batch::default() };
    Entry { id: Some(LogId { term, index }), payload: Some(Payload::Batch(batch)) }
}

fn everything(log: &Log) -> Vec<Entry> {
    log.read(0..u64::MAX, usize::MAX).unwrap()
}

fn head(index: u64) -> Head {
    Head { applied: Some(LogId { term: 1, index }), ..Head::default() }
}

fn pages(pages: &[(u64, Vec<u8>)]) -> Pages<'_> {
    Box::new(pages.iter().map(|(key, bytes)| Ok(Page { key: *key, bytes: Bytes::copy_from_slice(bytes) })))
}

fn contents(
    pages: impl Iterator<Item = Result<Page, StoreError>>,
) -> Result<Vec<(u64, Vec<u8>)>, StoreError> {
    pages.map(|page| page.map(|page| (page.key, page.bytes.to_vec()))).collect()
}

fn files_below(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(files) => files.flat_map(|file| files_below(&file.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn a_log_that_is_purged_in_small_steps_takes_no_more_room_for_that() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(directory.path()).unwrap();
    durably(|synced| store.log.append((0..100).map(|index| entry(1, index, 100)), synced));
    for index in 0..50 {
        durably(|synced| store.log.purge(LogId { term: 1, index }, synced));
    }
    let bytes: u64 = files_below(directory.path()).iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!(bytes < 300 << 10, "it takes {bytes} bytes");
}

#[test]
fn the_log_matches_a_model_through_appends_truncations_purges_and_reopenings() {
    for seed in 0..4 {
        let (mut random, directory) = (fastrand::Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let mut store = open(directory.path()).unwrap();
        let (mut model, mut next, mut vote) = (Vec::<Entry>::new(), 0, None);
        for term in 1..150 {
            match random.u8(..10) {
                0 => {
                    drop(store);
                    store = open(directory.path()).unwrap();
                }
                1 => {
                    let dropped = random.usize(..=model.len().min(5));
                    model.truncate(model.len() - dropped);
                    next -= dropped as u64;
                    durably(|synced| store.log.truncate(next, synced));
                }
                2 if !model.is_empty() => {
                    let last = model.drain(..=random.usize(..model.len())).next_back().unwrap().id.unwrap();
                    store.checkpoint.update(head(last.index), pages(&[])).unwrap();
                    durably(|synced| store.log.purge(last, synced));
                }
                3 => durably(|synced| {
                    store.log.save_vote(*vote.insert(Vote { term, ..Vote::default() }), synced)
                }),
                _ => {
                    let added: Vec<Entry> =
                        (next..next + 3).map(|i| entry(term, i, 1 << random.u8(..20))).collect();
                    next += 3;
                    model.extend(added.clone());
                    durably(|synced| store.log.append(added, synced));
                }
            }
            assert!(everything(&store.log) == model, "seed {seed}, step {term}");
            assert_eq!((store.log.vote(), store.log.next_index()), (vote, next), "seed {seed}, step {term}");
        }
    }
}

/// A directory with two synced entries, and its segment.
fn two_entries() -> (tempfile::TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let store = open(directory.path()).unwrap();
    durably(|synced| store.log.append([entry(1, 0, 100)], synced));
    durably(|synced| store.log.append([entry(1, 1, 100)], synced));
    drop(store);
    drop(open(directory.path()).unwrap());
    let segment = directory.path().join("zabra/log/000000000000.log");
    (directory, segment)
}

/// A log whose marker stands after its first entry, as after a power cut, and the later groups that it holds.
struct Unmarked {
    directory: tempfile::TempDir,
    marker: Vec<u8>,
    whole: Vec<u8>,
    /// Where each of the later groups begins, and where the last one ends.
    bounds: Vec<usize>,
}

impl Unmarked {
    fn with(later: &[Entry]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let store = open(directory.path()).unwrap();
        let read = |name: &str| fs::read(directory.path().join("zabra/log").join(name)).unwrap();
        let marked_offset = || u64::from_le_bytes(read("synced")[20..28].try_into().unwrap()) as usize;
        durably(|synced| store.log.append([entry(1, 0, 100)], synced));
        let (marker, mut bounds) = (read("synced"), vec![marked_offset()]);
        for entry in later {
            durably(|synced| store.log.append([entry.clone()], synced));
            bounds.push(marked_offset());
        }
        drop(store);
        let whole = read("000000000000.log")[..marked_offset()].to_vec();
        Self { directory, marker, whole, bounds }
    }

    /// How many entries the log has with these contents, and whether the member is then in doubt.
    fn open_with(&self, contents: &[u8]) -> Result<(usize, bool), StoreError> {
        let root = self.directory.path().join("zabra");
        fs::write(root.join("log/000000000000.log"), contents).unwrap();
        fs::write(root.join("log/synced"), &self.marker).unwrap();
        let store = open(self.directory.path())?;
        let is_in_doubt = store.notes.doubt.read()?.is_some();
        store.notes.doubt.remove()?;
        Ok((everything(&store.log).len(), is_in_doubt))
    }
}

/// An entry whose data has sectors of zeros, as a lost sector has.
fn sparse_entry(index: u64) -> Entry {
    let batch =
        Batch { commands: [vec![7; 300], vec![0; 1200], vec![7; 300]].concat().into(), ..Batch::default() };
    Entry { id: Some(LogId { term: 1, index }), payload: Some(Payload::Batch(batch)) }
}

#[test]
fn a_write_torn_by_a_power_cut_is_dropped_with_no_operator() {
    let log = Unmarked::with(&[entry(1, 1, 2000)]);
    let start = log.bounds[0];
    for kept in (start..log.whole.len()).filter(|at| at % 97 == 0 || *at < start + 30 || *at > start + 2000) {
        let cut = log.whole[..kept].to_vec();
        for torn in [[cut.clone(), vec![0; 4096]].concat(), cut] {
            let (entries, is_in_doubt) = log.open_with(&torn).unwrap();
            assert!(!is_in_doubt && (entries == 1 || kept > start + 2000), "{kept} bytes");
        }
    }
    for entry in [entry(1, 1, 2000), sparse_entry(1)] {
        let log = Unmarked::with(&[entry]);
        for lost_sectors in 1..32 {
            let mut torn = log.whole.clone();
            let is_lost = |at: &usize| lost_sectors >> (at / 512) & 1 == 1;
            (log.bounds[0]..torn.len()).filter(is_lost).for_each(|at| torn[at] = 0);
            let entries = if torn == log.whole { 2 } else { 1 };
            assert_eq!(log.open_with(&torn).unwrap(), (entries, false), "sectors {lost_sectors:b}");
        }
    }
}

#[test]
fn a_flipped_bit_beyond_the_marker_never_passes_for_a_torn_write() {
    for later in [vec![entry(1, 1, 40), entry(1, 2, 40), entry(1, 3, 40)], vec![sparse_entry(1)]] {
        let log = Unmarked::with(&later);
        for at in (log.bounds[0]..log.whole.len()).filter(|&at| at < 500 || at % 13 == 0) {
            let mut flipped = log.whole.clone();
            flipped[at] ^= 1 << (at % 8);
            match log.open_with(&flipped) {
                Err(StoreError::Damaged { .. }) => {}
                // Only the last trailer can go without any loss.
                other => assert_eq!(other.unwrap().0, 1 + later.len(), "byte {at}"),
            }
        }
    }
}

#[test]
fn a_lost_sector_is_damage_if_a_later_write_followed_it() {
    let log = Unmarked::with(&[entry(1, 1, 2000), entry(1, 2, 10)]);
    let mut damaged = log.whole.clone();
    damaged[512..1024].fill(0);
    assert!(matches!(log.open_with(&damaged), Err(StoreError::Damaged { .. })));
}

#[test]
fn garbage_in_place_of_the_last_writes_is_dropped_and_leaves_the_member_in_doubt() {
    let log = Unmarked::with(&[entry(1, 1, 40), entry(1, 2, 40)]);
    let mut garbled = log.whole.clone();
    garbled[log.bounds[1]..].fill(0xab);
    assert_eq!(log.open_with(&garbled).unwrap(), (2, true));
}

#[test]
fn damage_is_passed_over_exactly_where_the_checkpoint_covers_it() {
    let log = Unmarked::with(&[1, 2, 3, 4].map(|index| entry(1, index, 40)));
    let vote = Vote { term: 9, ..Vote::default() };
    let mut store = open(log.directory.path()).unwrap();
    store.checkpoint.update(head(2), pages(&[])).unwrap();
    durably(|synced| store.log.save_vote(vote, synced));
    drop(store);
    let segment = log.directory.path().join("zabra/log/000000000000.log");
    let files = ["000000000000.log", "synced"].map(|name| segment.with_file_name(name));
    let intact = files.clone().map(|file| fs::read(file).unwrap());
    for at in (0..log.bounds[4]).step_by(3) {
        let mut flipped = intact[0].clone();
        flipped[at] ^= 1 << (at % 8);
        fs::write(&files[0], flipped).unwrap();
        fs::write(&files[1], &intact[1]).unwrap();
        match open(log.directory.path()) {
            Ok(store) if at < log.bounds[2] => {
                assert_eq!(everything(&store.log), [entry(1, 3, 40), entry(1, 4, 40)], "byte {at}");
                assert_eq!(
                    (store.log.vote(), store.log.purged()),
                    (Some(vote), head(2).applied),
                    "byte {at}"
                );
            }
            Err(StoreError::Damaged { .. }) if at >= log.bounds[2] => {}
            other => panic!("byte {at}: {:?}", other.err()),
        }
    }
}

#[test]
fn any_flipped_byte_or_cut_in_the_synced_log_is_damage() {
    let (directory, segment) = two_entries();
    let whole = fs::read(&segment).unwrap();
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 1 << (at % 8);
        for damaged in [&flipped[..], &whole[..at]] {
            fs::write(&segment, damaged).unwrap();
            let error = open(directory.path()).err();
            assert!(
                matches!(&error, Some(StoreError::Damaged { path, .. }) if *path == segment),
                "byte {at}: {error:?}"
            );
        }
    }
}

#[test]
fn an_interrupted_checkpoint_leaves_the_previous_one_whole() {
    let directory = tempfile::tempdir().unwrap();
    let first: Vec<(u64, Vec<u8>)> = (0..1200).map(|key| (key, vec![1; 50])).collect();
    let second: Vec<(u64, Vec<u8>)> = (0..1200).map(|key| (key, vec![2; key as usize % 2])).collect();
    let mut store = open(directory.path()).unwrap();
    store.checkpoint.update(head(1), pages(&first)).unwrap();
    let interrupted = pages(&second).take(1100).chain([Err(StoreError::Stopping)]);
    store.checkpoint.update(head(2), Box::new(interrupted)).unwrap_err();
    drop(store);

    let mut store = open(directory.path()).unwrap();
    assert_eq!(store.checkpoint.head(), Some(&head(1)));
    assert_eq!(store.checkpoint.read(|pages| contents(pages)).unwrap().unwrap(), first);
    store.checkpoint.update(head(2), pages(&second)).unwrap();
    let kept: Vec<_> = second.into_iter().filter(|(_, bytes)| !bytes.is_empty()).collect();
    assert_eq!(store.checkpoint.read(|pages| contents(pages)).unwrap().unwrap(), kept);
}

#[test]
fn a_page_that_has_not_changed_is_not_written_again() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = open(directory.path()).unwrap();
    let noise = || std::iter::repeat_with(|| fastrand::u8(..)).take(100_000).collect::<Vec<u8>>();
    let mut all: Vec<(u64, Vec<u8>)> = (0..64).map(|key| (key, noise())).collect();
    store.checkpoint.update(head(1), pages(&all)).unwrap();
    let before = store.checkpoint.disk_bytes();
    all[30].1 = noise();
    store.checkpoint.update(head(2), pages(&all)).unwrap();
    assert!(store.checkpoint.disk_bytes() < before + before / 4);
    assert!(store.checkpoint.read(|pages| contents(pages)).unwrap().unwrap() == all);
}

#[test]
fn a_rebuild_that_is_cut_short_leaves_the_old_checkpoint_or_the_new_one() {
    let versions = [vec![(1, vec![1])], vec![(2, vec![2])]];
    // Where the old files and the new ones are at each step, and which of them count.
    for (names, current) in [
        (["checkpoint", "checkpoint.rebuilt"], 0),
        (["checkpoint.superseded", "checkpoint.rebuilt"], 1),
        (["checkpoint.superseded", "checkpoint"], 1),
    ] {
        let directory = tempfile::tempdir().unwrap();
        let path = |name: &str| directory.path().join("zabra").join(name);
        for (number, version) in versions.iter().enumerate() {
            open(directory.path()).unwrap().checkpoint.rebuild(head(1), pages(version)).unwrap();
            fs::rename(path("checkpoint"), path(&number.to_string())).unwrap();
        }
        (0..2).for_each(|number| fs::rename(path(&number.to_string()), path(names[number])).unwrap());

        let store = open(directory.path()).unwrap();

        assert_eq!(store.checkpoint.read(|pages| contents(pages)).unwrap().unwrap(), versions[current]);
        assert!(!path("checkpoint.rebuilt").exists() && !path("checkpoint.superseded").exists());
    }
}

#[test]
fn a_checkpoint_survives_a_crash_while_sled_opens() {
    let (directory, stored) = (tempfile::tempdir().unwrap(), [(1, vec![1; 50])]);
    open(directory.path()).unwrap().checkpoint.update(head(1), pages(&stored)).unwrap();
    drop(open(directory.path()).unwrap());
    // sled has deleted its old log, and not yet made the new one.
    let mut logs = files_below(&directory.path().join("zabra/checkpoint/metadata"));
    logs.retain(|file| file.file_name().unwrap().to_str().unwrap().starts_with("log_"));
    assert_eq!(logs.len(), 1);
    fs::remove_file(&logs[0]).unwrap();

    for _ in 0..2 {
        let store = open(directory.path()).unwrap();
        assert_eq!(store.checkpoint.read(|pages| contents(pages)).unwrap().unwrap(), stored);
    }
}

#[test]
fn a_flipped_bit_in_sled_gives_the_same_pages_or_damage() {
    let (mut random, mut noticed) = (fastrand::Rng::with_seed(3), 0);
    for round in 0..60 {
        let directory = tempfile::tempdir().unwrap();
        let stored: Vec<(u64, Vec<u8>)> =
            (0..20).map(|key| (key, (0..300).map(|_| random.u8(..)).collect())).collect();
        let mut store = open(directory.path()).unwrap();
        store.checkpoint.update(head(5), pages(&stored)).unwrap();
        durably(|synced| store.log.purge(LogId { term: 1, index: 5 }, synced));
        drop(store);

        let mut files = files_below(&directory.path().join("zabra/checkpoint"));
        files.retain(|file| fs::metadata(file).unwrap().len() > 0);
        files.sort();
        let file = &files[random.usize(..files.len())];
        let mut bytes = fs::read(file).unwrap();
        let at = random.usize(..bytes.len());
        bytes[at] ^= 1 << random.u8(..8);
        fs::write(file, bytes).unwrap();
        match open(directory.path()).and_then(|store| store.checkpoint.read(|pages| contents(pages))?) {
            Ok(read) => assert_eq!(read, stored, "round {round}"),
            Err(StoreError::Damaged { .. }) => noticed += 1,
            Err(other) => panic!("round {round}, {}: {other}", file.display()),
        }
    }
    assert!(noticed > 10, "only {noticed} flips landed in anything that is read");
}

#[test]
fn damage_that_stops_a_checkpoint_is_found_at_the_next_start() {
    let (mut random, mut stopped) = (fastrand::Rng::with_seed(4), 0);
    let mut fresh = || -> Vec<(u64, Vec<u8>)> {
        (0..20).map(|key| (key, (0..300).map(|_| random.u8(..)).collect())).collect()
    };
    let start = |directory: &Path| {
        let store = open(directory)?;
        store.checkpoint.read(|pages| contents(pages))?.map(|_| store)
    };
    for round in 0..30 {
        // Two checkpoints leave spare places, which a start has no need to read.
        let directory = tempfile::tempdir().unwrap();
        let mut store = open(directory.path()).unwrap();
        (1..3).for_each(|index| store.checkpoint.update(head(index), pages(&fresh())).unwrap());
        drop(store);
        let slabs = files_below(&directory.path().join("zabra/checkpoint/slabs"));
        let largest = slabs.iter().max_by_key(|slab| fs::metadata(slab).unwrap().len()).unwrap();
        let mut bytes = fs::read(largest).unwrap();
        let at = bytes.len() * round / 30;
        bytes[at] ^= 1;
        fs::write(largest, bytes).unwrap();

        let update =
            start(directory.path()).map(|mut store| store.checkpoint.update(head(3), pages(&fresh())));
        if let Ok(Err(_)) = update {
            stopped += 1;
            assert!(matches!(start(directory.path()), Err(StoreError::Damaged { .. })), "round {round}");
        }
    }
    assert!(stopped > 0, "no flip landed in a spare place");
}

#[test]
fn a_snapshot_is_read_back_whole_or_not_at_all() {
    let (directory, stored) = (tempfile::tempdir().unwrap(), [(1, vec![7; 20]), (9, vec![8; 3])]);
    let whole: Vec<u8> = snapshot::encode(&head(4), pages(&stored)).flat_map(Result::unwrap).collect();
    let path = directory.path().join("snapshot");
    fs::write(&path, &whole).unwrap();
    let (read_head, read_pages) = snapshot::open(&path).unwrap();
    assert_eq!((read_head, contents(read_pages).unwrap()), (head(4), stored.to_vec()));
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 0x80;
        for damaged in [&flipped[..], &whole[..at]] {
            fs::write(&path, damaged).unwrap();
            assert!(matches!(snapshot::verify(&path), Err(StoreError::Damaged { .. })), "byte {at}");
        }
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let directory = tempfile::tempdir().unwrap();
    drop(open(directory.path()).unwrap());
    let mut newer = [b"zabra-id".as_slice(), &2_u32.to_le_bytes()].concat();
    newer.extend(xxhash_rust::xxh3::xxh3_64(&newer).to_le_bytes());
    fs::write(directory.path().join("zabra/nameplate"), newer).unwrap();
    let message = open(directory.path()).err().unwrap().to_string();
    assert!(message.contains("nameplate has format version 2"), "{message}");
}
