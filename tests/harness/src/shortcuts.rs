//! Calls that are expected to succeed, and panic with the server's answer when they do not.

use zabra_types::{Code, Create, EventKind, OpResult, Request, Response, Stat};

use crate::{Client, request};

impl Client {
    /// Sends the requests, `depth` at a time. Each must succeed.
    #[track_caller]
    pub fn must_all(&mut self, requests: impl IntoIterator<Item = Request>, depth: usize) {
        let mut requests = requests.into_iter().peekable();
        while requests.peek().is_some() {
            let burst: Vec<Request> = requests.by_ref().take(depth).collect();
            for reply in self.pipeline(&burst) {
                reply.result.expect("success");
            }
        }
    }

    /// Makes any request that must succeed.
    #[track_caller]
    pub fn must(&mut self, request: Request) -> Response {
        match self.call(request.clone()) {
            Ok(response) => response,
            Err(code) => panic!("{request:?} failed with {code:?}"),
        }
    }

    /// Creates an open, persistent znode.
    #[track_caller]
    pub fn create(&mut self, path: &str, data: impl AsRef<[u8]>) {
        assert_eq!(self.create_node(request::node(path, data)), path);
    }

    /// Creates any znode and returns its path.
    #[track_caller]
    pub fn create_node(&mut self, node: Create) -> String {
        match self.must(request::create(node)) {
            Response::Written(OpResult::Created { path, .. }) => path,
            other => panic!("create answered {other:?}"),
        }
    }

    /// Sets a znode's data and returns its new `Stat`.
    #[track_caller]
    pub fn set(&mut self, path: &str, data: impl AsRef<[u8]>) -> Stat {
        match self.must(request::set_data(path, data)) {
            Response::Written(OpResult::Updated(stat)) => stat,
            other => panic!("setData answered {other:?}"),
        }
    }

    /// A znode's data, which must be UTF-8 and not null.
    #[track_caller]
    pub fn text(&mut self, path: &str) -> String {
        match self.must(request::get_data(path)) {
            Response::Data { data: Some(data), .. } => String::from_utf8(data.to_vec()).expect("UTF-8 data"),
            other => panic!("getData answered {other:?}"),
        }
    }

    /// A znode's `Stat`, or `None` if there is no such znode.
    #[track_caller]
    pub fn stat(&mut self, path: &str) -> Option<Stat> {
        match self.call(request::exists(path)) {
            Ok(Response::Stat(stat)) => Some(stat),
            Err(Code::NoNode) => None,
            other => panic!("exists answered {other:?}"),
        }
    }

    /// The names of a znode's children, sorted.
    #[track_caller]
    pub fn children(&mut self, path: &str) -> Vec<String> {
        match self.must(request::get_children(path)) {
            Response::Children { mut names, .. } => {
                names.sort();
                names
            }
            other => panic!("getChildren answered {other:?}"),
        }
    }

    /// Waits until the member has everything that was committed before.
    #[track_caller]
    pub fn sync(&mut self) {
        self.must(request::sync());
    }

    /// Asserts that the writes committed so far fired exactly `expected` since events were last taken.
    /// An event precedes any reply that shows its change, so a sync proves that no other is on its way.
    #[track_caller]
    pub fn expect_events(&mut self, expected: &[(EventKind, &str)]) {
        self.sync();
        let events = self.take_events();
        let actual: Vec<(EventKind, &str)> =
            events.iter().map(|event| (event.kind, event.path.as_str())).collect();
        assert_eq!(actual, expected);
    }

    /// Ends the session.
    #[track_caller]
    pub fn close(mut self) {
        self.must(Request::CloseSession);
    }
}
