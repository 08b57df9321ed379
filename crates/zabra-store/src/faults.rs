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

/// A place where the fault tests can end the process.
#[cfg(not(feature = "fault-injection"))]
#[inline(always)]
pub fn crash_point(_name: &str) {}
