//! Checks that a binary meant for users has no crash points.

use std::path::Path;

use anyhow::Context;

/// The only way to set a crash point off.
const HOOK_VARIABLE: &str = "ZABRA_CRASH_POINTS";

/// Says whether `binary` is free of the hook. It looks at the hooked binary too, to know that it would see it.
pub(crate) fn is_free_of_hooks(binary: &Path, hooked_binary: &Path) -> anyhow::Result<bool> {
    let has_hook = |binary: &Path| -> anyhow::Result<bool> {
        let contents = std::fs::read(binary).with_context(|| format!("cannot read {}", binary.display()))?;
        Ok(String::from_utf8_lossy(&contents).contains(HOOK_VARIABLE))
    };
    anyhow::ensure!(has_hook(hooked_binary)?, "{} lacks the hook", hooked_binary.display());
    let is_free = !has_hook(binary)?;
    println!("{} has {} crash points", binary.display(), if is_free { "no" } else { "the" });
    Ok(is_free)
}
