//! `zabra acl`, and the `scheme:id:rights` notation.

use serde_json::json;
use zabra::{Acl, Client, Permissions};

use crate::output::Output;

/// The id may have colons of its own, as a digest and an IPv6 address do.
pub(super) fn parse(text: &str) -> Result<Acl, String> {
    let parts = text.split_once(':').and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once(':')?)));
    let (scheme, (id, letters)) = parts.ok_or("expected SCHEME:ID:RIGHTS, such as world:anyone:r")?;
    let rights = letters.chars().try_fold(Permissions(0), |rights, letter| {
        let known = Permissions::LETTERS.iter().find(|(known, _)| *known == letter);
        known
            .map(|&(_, right)| rights | right)
            .ok_or_else(|| format!("{letter:?} is not one of the rights cdrwa"))
    })?;
    Ok(Acl::new(rights, scheme, id))
}

pub(super) async fn run(
    client: &Client,
    path: &str,
    entries: Vec<Acl>,
    output: &mut Output,
) -> anyhow::Result<()> {
    if !entries.is_empty() {
        let stat = client.set_acl(path, entries).await?;
        return Ok(output.report("", json!({ "path": path, "aversion": stat.aversion }))?);
    }
    let (acl, _) = client.acl(path).await?;
    let entry = |Acl { permissions, identity }: &Acl| json!({ "scheme": identity.scheme, "id": identity.id, "rights": permissions.to_string() });
    match output.is_json {
        true => output.line(serde_json::Value::from_iter(acl.iter().map(entry)))?,
        false => acl.iter().try_for_each(|entry| output.line(entry))?,
    }
    Ok(())
}
