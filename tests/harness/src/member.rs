//! One member's runs. Unlike an [`Ensemble`](crate::Ensemble)'s, these calls allow for a process that has ended by itself.

use std::process::{Command, ExitStatus};

use crate::{MemberLayout, Mode, Process, Signal, mode};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Down,
    Running,
    Paused,
}

/// A member of an ensemble. What its Nth run prints goes to `run-N.log` in its [home](MemberLayout::home).
#[derive(Debug)]
pub struct Member {
    /// Its files and addresses.
    pub layout: MemberLayout,
    /// Earlier runs are kept for their output.
    runs: Vec<Process>,
    state: State,
}

impl Member {
    pub(crate) fn new(layout: MemberLayout) -> Self {
        Self { layout, runs: Vec::new(), state: State::Down }
    }

    #[track_caller]
    pub(crate) fn spawn(&mut self, command: &mut Command) {
        let id = self.layout.id;
        assert!(!self.is_up(), "the member with myid {id} is already up");
        let run = self.runs.len() + 1;
        let name = format!("member {} (myid {id}), run {run}", id - 1);
        self.runs.push(Process::spawn_printing_to(
            name,
            command,
            self.layout.home().join(format!("run-{run}.log")),
        ));
        self.state = State::Running;
    }

    #[track_caller]
    pub(crate) fn process(&mut self) -> &mut Process {
        self.runs.last_mut().expect("the member has been started")
    }

    /// Waits for its process to end.
    #[track_caller]
    pub(crate) fn wait(&mut self) -> ExitStatus {
        self.state = State::Down;
        self.process().wait()
    }

    /// The id of its process, if it is up.
    pub fn process_id(&self) -> Option<u32> {
        self.runs.last().filter(|_| self.is_up()).map(Process::id)
    }

    /// Whether it has been started, and not been seen to end since.
    pub fn is_up(&self) -> bool {
        self.state != State::Down
    }

    /// Whether it is up and not paused.
    pub fn is_running(&self) -> bool {
        self.state == State::Running
    }

    /// Its part, if it serves.
    pub fn mode(&self) -> Option<Mode> {
        self.is_running().then(|| mode(self.layout.client_address))?
    }

    /// What each of its runs has printed.
    pub fn outputs(&self) -> impl DoubleEndedIterator<Item = String> {
        self.runs.iter().map(Process::output)
    }

    /// Says whether there was a process to send it to.
    pub fn signal(&mut self, signal: Signal) -> bool {
        let is_sent = self.is_up() && self.process().try_signal(signal);
        match signal {
            Signal::STOP if is_sent => self.state = State::Paused,
            Signal::CONT if is_sent => self.state = State::Running,
            _ => {}
        }
        is_sent
    }

    /// Ends it with SIGKILL, and says whether it was up.
    pub fn kill(&mut self) -> bool {
        let was_up = self.is_up();
        if was_up {
            self.signal(Signal::KILL);
            self.wait();
        }
        was_up
    }

    /// How it ended, once, if it has ended by itself.
    pub fn take_exit(&mut self) -> Option<ExitStatus> {
        let status = self.is_up().then(|| self.process().exit_status())??;
        self.state = State::Down;
        Some(status)
    }
}
