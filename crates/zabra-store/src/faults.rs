//! Hooks for the fault tests. Without the feature `fault-injection` they do nothing and leave no code.

/// Ends the process here if the directory in `ZABRA_CRASH_POINTS` holds a file called `name`.
#[cfg(feature = "fault-injection")]
pub fn crash_point(name: &str) {
    /// What the harness knows a crash point by.
    const EXIT_CODE: i32 = 86;
    let trigger = std::env::var_os("ZABRA_CRASH_POINTS").map(|armed| std::path::Path::new(&armed).join(name));
    if trigger.is_some_and(|trigger| trigger.exists()) {
        std::process::exit(EXIT_CODE);
    }
}

/// Whether `ZABRA_PLANTED_BUG` asks for the bug called `name`.
#[cfg(feature = "fault-injection")]
pub fn is_planted(name: &str) -> bool {
    static PLANTED: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    PLANTED.get_or_init(|| std::env::var("ZABRA_PLANTED_BUG").unwrap_or_default()) == name
}

/// A place where the fault tests can end the process.
#[cfg(not(feature = "fault-injection"))]
#[inline(always)]
pub fn crash_point(_name: &str) {}

/// Whether the fault tests ask for the bug called `name`, to prove that they catch it.
#[cfg(not(feature = "fault-injection"))]
#[inline(always)]
pub fn is_planted(_name: &str) -> bool {
    false
}
