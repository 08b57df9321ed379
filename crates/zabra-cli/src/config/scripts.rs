//! The shell scripts beside `zoo.cfg`. bash evaluates them, as it does for ZooKeeper's launcher.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};

use super::text::read_text;

/// Variables by name. One that is not set is empty.
pub(super) type Variables = BTreeMap<&'static str, String>;

/// Its arguments are how to load the scripts, the variables to print, and the scripts. The scripts' own output goes to
/// standard error, and nothing that they start can hold the real standard output open.
const PROGRAM: &str = r#"
zabra_mode=$1 zabra_names=$2 zabra_scripts=("${@:3}")
set -- start-foreground
exec 3>&1 1>&2
for zabra_script in "${zabra_scripts[@]}"; do
    if [[ $zabra_mode == files ]]; then . "$zabra_script"; else . <(printf '%s\n' "$zabra_script"); fi 3>&-
done
IFS=' '
for zabra_name in $zabra_names; do
    # The JVM reads these from its environment, so they count only if they are exported.
    if [[ $zabra_name == *_OPTIONS && $(declare -p "$zabra_name" 2>&-) != 'declare -x'* ]]; then unset "$zabra_name"; fi
    printf '%s\0' "${!zabra_name-}" >&3
done
"#;

/// What some scripts make of the variables in the environment.
pub(super) struct Evaluated {
    /// As ZooKeeper's launcher finds them.
    pub(super) as_saved: Variables,
    /// As it would find them if the scripts had no byte-order mark and no CRLF, both of which bash takes for text.
    pub(super) as_meant: Variables,
}

/// The variables that ZooKeeper's launcher sets before it evaluates the scripts.
type Surroundings = Vec<(&'static str, PathBuf)>;

/// The launcher derives two of them from where it lies itself, which is beside `directory` unless the environment says
/// otherwise. Scripts whose `text` needs those cannot be evaluated where there is no such place.
fn surroundings(config_file: &Path, directory: &Path, text: &str) -> anyhow::Result<Surroundings> {
    let mut variables =
        vec![("ZOOCFGDIR", directory.to_owned()), ("ZOOCFG", std::path::absolute(config_file)?)];
    let launchers = directory.join("../bin");
    for (name, value) in [("ZOOBINDIR", &launchers), ("ZOOKEEPER_PREFIX", &directory.join(".."))] {
        if std::env::var_os(name).is_none() {
            ensure!(
                launchers.is_dir()
                    || !text.contains(&format!("${name}")) && !text.contains(&format!("${{{name}")),
                "a script in {} needs {name}, which ZooKeeper's launcher set; set it in the environment",
                directory.display()
            );
            variables.push((name, value.clone()));
        }
    }
    Ok(variables)
}

/// The variables `names`, after those of the `scripts` in `directory` that exist have been evaluated in order.
pub(super) fn evaluate(
    config_file: &Path,
    directory: &Path,
    scripts: &[&str],
    names: &[&'static str],
) -> anyhow::Result<Evaluated> {
    let directory = std::path::absolute(directory.join("."))?;
    let paths: Vec<PathBuf> =
        scripts.iter().map(|name| directory.join(name)).filter(|path| path.is_file()).collect();
    if paths.is_empty() {
        let value_of = |name| std::env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
        let inherited: Variables = names.iter().map(|&name| (name, value_of(name))).collect();
        return Ok(Evaluated { as_saved: inherited.clone(), as_meant: inherited });
    }
    let mut tidied: Vec<String> = Vec::new();
    let mut are_tidy = true;
    for path in &paths {
        let text = read_text(path)?.replace("\r\n", "\n");
        are_tidy &= std::fs::read(path)? == text.as_bytes();
        tidied.push(text);
    }
    let surroundings = surroundings(config_file, &directory, &tidied.concat())?;
    let tidied: Vec<OsString> = tidied.into_iter().map(OsString::from).collect();
    let run = |mode: &str, scripts: &[OsString], errors: Stdio| {
        let listed: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
        run_bash(&surroundings, mode, names, scripts, errors)
            .with_context(|| format!("cannot evaluate {}", listed.join(" and ")))
    };
    let files: Vec<OsString> = paths.iter().map(OsString::from).collect();
    let as_saved = run("files", &files, if are_tidy { Stdio::inherit() } else { Stdio::null() })?;
    let as_meant = if are_tidy { as_saved.clone() } else { run("texts", &tidied, Stdio::inherit())? };
    Ok(Evaluated { as_saved, as_meant })
}

fn run_bash(
    surroundings: &Surroundings,
    mode: &str,
    names: &[&'static str],
    scripts: &[OsString],
    errors: Stdio,
) -> anyhow::Result<Variables> {
    let mut bash = Command::new("bash");
    bash.args(["-c", PROGRAM, "bash", mode, &names.join(" ")]).args(scripts);
    bash.envs(surroundings.iter().cloned()).stdin(Stdio::null()).stderr(errors);
    let output = bash
        .output()
        .context("it takes bash; install bash, or put the settings in zoo.cfg and remove the script")?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let values: Vec<String> = printed.split_terminator('\0').map(str::to_owned).collect();
    ensure!(values.len() == names.len(), "bash ended before the script did ({})", output.status);
    Ok(names.iter().copied().zip(values).collect())
}
