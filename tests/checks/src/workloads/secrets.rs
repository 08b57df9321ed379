//! An owner puts an open znode beneath a private one, and deletes both. A stranger who reads the changes afterwards must be
//! told of neither.

use zabra_client::{Acl, Client, CreateMode, Error, Permissions, Scope, Start, Update};

use super::proxied::{self, Links, observe, require};
use crate::session::Session;
use crate::verdict::Promise::ChangeStreams;
use crate::workload::Workload;

const ROOT: &str = "/secrets";
const PRIVATE: &str = "/secrets/private";
const BENEATH: &str = "/secrets/private/open";

const READINGS: &str = "readings of a history with secrets";

pub(super) const WORKLOAD: Workload = Workload {
    name: "secrets",
    znodes: &[ROOT],
    clients: &[|it| Box::pin(proxied::run(it, ChangeStreams, hide_and_seek))],
    conclude: |_| Box::pin(async {}),
    check: |history, verdict| require(history, verdict, ChangeStreams, READINGS, 3),
};

async fn hide_and_seek(session: &mut Session<'_>, stranger: &Client, _: &Links) -> Result<(), Error> {
    let stage = session.stage;
    let owner = proxied::connect(&stage.members).await;
    owner.add_auth("digest", "owner:password").await?;
    while session.goes_on_after(200).await {
        let start = stage.recorder.now();
        let before = owner.set(ROOT, "before").await?.mzxid;
        owner.with_acl([Acl::creator(Permissions::ALL)]).create(PRIVATE, "", CreateMode::Persistent).await?;
        owner.create(BENEATH, "a secret", CreateMode::Persistent).await?;
        owner.transaction().delete_tree(PRIVATE).commit().await?;
        owner.set(ROOT, "after").await?;

        stranger.sync().await?;
        let mut stream = stranger.changes(ROOT, Scope::Subtree, Start::After(before)).await?;
        // A member that has restarted may have no history that goes back so far.
        if let Update::Changes(changes) = stream.next().await? {
            let leak = changes.iter().find(|change| change.path != ROOT);
            observe(
                stage,
                ChangeStreams,
                READINGS,
                leak.map(|change| format!("a stranger was told {change:?}")),
            );
        }
        session.note_success(start);
    }
    owner.close().await;
    Ok(())
}
