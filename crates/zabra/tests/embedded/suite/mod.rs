//! The client's whole API, written once for every transport and server.

pub mod access;
pub mod extensions;
pub mod sessions;
pub mod watches;
pub mod znodes;

use std::net::SocketAddr;
use std::time::Duration;

use zabra::{Client, Code, Error};
use zabra_harness::Proxy;

/// Long enough to outlive any cut that a test means it to.
pub const LONG_SESSION: Duration = Duration::from_secs(40);

/// A new, empty ensemble that allows TTL znodes, reaps often, and grants session timeouts of 2 to 40 s.
pub trait Setup {
    /// Whether the server has zabra's extensions.
    const IS_ZABRA: bool = true;

    async fn start() -> Self;

    /// A client over the transport under test.
    async fn client_with_timeout(&self, timeout: Duration) -> Client;

    /// A client that no cut affects.
    async fn bystander(&self) -> Client;

    /// Parts the clients under test from the ensemble, or joins them again.
    fn set_cut(&self, is_cut: bool);

    /// The client port of the member that serves the clients under test.
    fn member_address(&self) -> SocketAddr;

    async fn client(&self) -> Client {
        self.client_with_timeout(LONG_SESSION).await
    }
}

/// A server that listens on a port, and is set up as [`Setup`] says.
pub trait Listening {
    const IS_ZABRA: bool = true;

    async fn start() -> Self;

    fn address(&self) -> SocketAddr;
}

/// Clients that reach `S` through a proxy.
pub struct OverTcp<S> {
    server: S,
    proxy: Proxy,
}

impl<S: Listening> Setup for OverTcp<S> {
    const IS_ZABRA: bool = S::IS_ZABRA;

    async fn start() -> Self {
        let server = S::start().await;
        Self { proxy: Proxy::for_clients(server.address()), server }
    }

    async fn client_with_timeout(&self, timeout: Duration) -> Client {
        let connector = Client::connector(&self.proxy.connect_string());
        connector.session_timeout(timeout).connect_timeout(LONG_SESSION).connect().await.unwrap()
    }

    async fn bystander(&self) -> Client {
        let connector = Client::connector(&self.server.address().to_string());
        connector.session_timeout(LONG_SESSION).connect().await.unwrap()
    }

    fn set_cut(&self, is_cut: bool) {
        self.proxy.set_cut(is_cut);
    }

    fn member_address(&self) -> SocketAddr {
        self.server.address()
    }
}

#[track_caller]
pub fn refusal<T: std::fmt::Debug>(result: Result<T, Error>) -> Code {
    let error = result.unwrap_err();
    error.code().unwrap_or_else(|| panic!("{error:?} is no refusal"))
}

/// Declares every scenario as a test of a [`Setup`]. With `over_tcp:`, also those that need a socket.
macro_rules! client_suite {
    (over_tcp: $tcp:ty) => {
        $crate::suite::client_suite!($tcp);
        $crate::suite::client_suite!(@tests $tcp:
            sessions::a_lost_reply_repeats_a_read_and_on_zabra_a_write,
            sessions::a_connect_string_carries_a_chroot_and_a_connector_credentials,
        );
    };
    (@tests $setup:ty: $($module:ident::$scenario:ident,)*) => {$(
        #[tokio::test]
        async fn $scenario() {
            let setup = <$setup as $crate::suite::Setup>::start().await;
            $crate::probes::soon($crate::suite::$module::$scenario(&setup)).await;
        }
    )*};
    ($setup:ty) => {
        $crate::suite::client_suite!(@tests $setup:
            znodes::each_create_mode_names_and_ends_its_znode,
            znodes::stats_count_changes_and_versions_guard_them,
            znodes::whole_subtrees_are_created_read_and_deleted,
            znodes::a_transaction_applies_all_parts_or_names_the_one_that_failed,
            znodes::mistakes_are_told_apart_and_cost_no_connection,
            znodes::long_listings_are_whole_and_set_their_watch,
            znodes::pipelined_requests_take_effect_in_order,
            extensions::a_listing_is_in_order_of_name_with_the_detail_asked_for,
            extensions::delete_tree_takes_all_or_nothing_and_fires_the_usual_events,
            extensions::what_has_no_fallback_works_or_says_that_it_needs_zabra,
            access::acls_admit_only_those_they_name,
            access::a_chroot_is_hidden_in_every_path,
            watches::a_watch_fires_for_its_own_kind_of_change,
            watches::a_stream_reports_every_change_in_order,
            watches::dropping_watches_removes_them_from_the_server,
            sessions::a_reconnect_restores_credentials_and_watches,
            sessions::an_expired_session_is_reported_and_replaced,
            sessions::closing_or_dropping_a_client_ends_its_session,
        );
    };
}
pub(crate) use client_suite;
