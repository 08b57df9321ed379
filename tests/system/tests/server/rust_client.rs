//! The `zookeeper-client` crate, which shares no code with zabra.

use std::time::Duration;

use zabra_harness::PATIENCE;
use zookeeper_client::{
    Acls, AddWatchMode, Client, CreateMode, CreateOptions, Error, EventType, LockPrefix, MultiReadResult,
    MultiWriteError, SessionState,
};

use crate::support::trio;

const PERSISTENT: CreateOptions<'static> = CreateMode::Persistent.with_acls(Acls::anyone_all());
const EPHEMERAL: CreateOptions<'static> = CreateMode::Ephemeral.with_acls(Acls::anyone_all());

fn run(scenario: impl Future<Output = Result<(), Error>>) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, scenario).await }).expect("it finishes").unwrap();
}

async fn connect(cluster: &str) -> Result<Client, Error> {
    Client::connector().with_session_timeout(Duration::from_secs(30)).connect(cluster).await
}

#[test]
fn it_reads_writes_and_watches() {
    let ensemble = trio().start();
    run(async {
        let client = connect(&ensemble.connect_string()).await?;
        client.mkdir("/app/jobs", &PERSISTENT).await?;
        let client = client.chroot("/app").expect("a valid root");
        let mut everything = client.watch("/", AddWatchMode::PersistentRecursive).await?;
        let (_, _, children) = client.get_and_watch_children("/jobs").await?;

        let options = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
        let (stat, sequence) = client.create("/jobs/job-", b"work", &options).await?;
        let path = format!("/jobs/job-{sequence}");
        assert_eq!((path.as_str(), stat.ephemeral_owner), ("/jobs/job-0000000000", client.session_id().0));
        assert_eq!(client.get_data(&path).await?, (b"work".to_vec(), stat));
        assert_eq!(client.list_ephemerals("/").await?, std::slice::from_ref(&path));
        assert_eq!(client.count_descendants_number("/").await?, 2);
        assert_eq!(client.set_data(&path, b"done", Some(3)).await, Err(Error::BadVersion));
        client.set_data(&path, b"done", Some(0)).await?;
        client.delete(&path, Some(1)).await?;

        assert_eq!(children.changed().await.event_type, EventType::NodeChildrenChanged);
        for expected in [EventType::NodeCreated, EventType::NodeDataChanged, EventType::NodeDeleted] {
            let event = everything.changed().await;
            assert_eq!((event.event_type, &event.path), (expected, &path));
        }
        Ok(())
    });
}

#[test]
fn it_commits_transactions_and_takes_locks() {
    let ensemble = trio().start();
    run(async {
        let client = connect(&ensemble.address(0).to_string()).await?;
        let mut writer = client.new_multi_writer();
        writer.add_create("/locks", b"", &PERSISTENT)?;
        writer.add_set_data("/locks", b"free", Some(0))?;
        assert_eq!(writer.commit().await.unwrap().len(), 2);
        writer.add_delete("/locks", None)?;
        writer.add_check_version("/missing", 0)?;
        assert_eq!(
            writer.commit().await,
            Err(MultiWriteError::OperationFailed { index: 1, source: Error::NoNode })
        );

        let rival = connect(&ensemble.address(1).to_string()).await?;
        let prefix = || LockPrefix::new_curator("/locks", "lock-");
        let held = client.lock(prefix()?, b"", Acls::anyone_all()).await?;
        let (_, _, queue) = client.get_and_watch_children("/locks").await?;
        let release_once_contested = async {
            queue.changed().await;
            held.set_data("/locks", b"first", Some(1)).await?;
            drop(held);
            Ok(())
        };
        let wait_and_write = async {
            let taken = rival.lock(prefix()?, b"", Acls::anyone_all()).await?;
            taken.set_data("/locks", b"second", Some(2)).await
        };
        tokio::try_join!(release_once_contested, wait_and_write)?;

        let mut reader = rival.new_multi_reader();
        reader.add_get_data("/locks")?;
        reader.add_get_children("/missing")?;
        let results = reader.commit().await?;
        assert!(
            matches!(&results[..], [MultiReadResult::Data { data, .. }, MultiReadResult::Error { err: Error::NoNode }] if data == b"second"),
            "{results:?}"
        );
        Ok(())
    });
}

#[test]
fn it_keeps_its_session_and_watches_when_all_members_restart() {
    let mut ensemble = trio().start();
    run(async {
        let client = connect(&ensemble.connect_string()).await?;
        client.create("/mine", b"", &EPHEMERAL).await?;
        let (_, _, watcher) = client.get_and_watch_data("/mine").await?;
        let mut states = client.state_watcher();

        ensemble.kill_all();
        assert_eq!(states.changed().await, SessionState::Disconnected);
        ensemble.start_all();
        ensemble.client(0).set("/mine", "while it was away");

        assert_eq!(watcher.changed().await.event_type, EventType::NodeDataChanged);
        assert_eq!(client.check_stat("/mine").await?.unwrap().ephemeral_owner, client.session_id().0);
        Ok(())
    });
}
