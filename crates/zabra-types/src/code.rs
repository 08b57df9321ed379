/// Declares [`Code`] from one table, so that a name, its number and its words cannot drift apart.
macro_rules! codes {
    ($($name:ident = $number:literal, $words:literal;)*) => {
        /// Why a server refused a request. These are ZooKeeper's error codes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = concat!("Code ", $number, ": ", $words, ".")] #[error($words)] $name,)*
            /// A code that this release does not know.
            #[error("error code {0}")]
            Other(i32),
        }

        impl Code {
            /// The number that stands for this code on the wire.
            pub fn number(self) -> i32 {
                match self {
                    $(Self::$name => $number,)*
                    Self::Other(number) => number,
                }
            }

            /// The code that a non-zero `number` stands for.
            pub fn from_number(number: i32) -> Self {
                match number {
                    $($number => Self::$name,)*
                    _ => Self::Other(number),
                }
            }
        }
    };
}

codes! {
    SystemError = -1, "the server failed";
    RuntimeInconsistency = -2, "an earlier part of the transaction failed";
    ConnectionLoss = -4, "the connection was lost";
    MarshallingError = -5, "the request is malformed";
    Unimplemented = -6, "the server does not offer this operation";
    BadArguments = -8, "the path or another argument is invalid";
    UnknownSession = -12, "the session is unknown";
    NewConfigNoQuorum = -13, "the new configuration would have no quorum";
    ReconfigInProgress = -14, "another reconfiguration is in progress";
    NoNode = -101, "the znode does not exist";
    NoAuth = -102, "the ACL does not allow it";
    BadVersion = -103, "the version does not match";
    NoChildrenForEphemerals = -108, "an ephemeral znode cannot have children";
    NodeExists = -110, "the znode already exists";
    NotEmpty = -111, "the znode has children";
    SessionExpired = -112, "the session has expired";
    InvalidAcl = -114, "the ACL is invalid";
    AuthFailed = -115, "authentication failed";
    SessionMoved = -118, "the session has moved to another connection";
    NotReadOnly = -119, "the server is read-only";
    NoWatcher = -121, "there is no such watch";
    ReconfigDisabled = -123, "reconfiguration is disabled";
    AuthRequired = -124, "the server requires authentication";
    QuotaExceeded = -125, "a quota or limit would be exceeded";
    Throttled = -127, "the server is overloaded";
    TooFarBehind = -700, "the changes since that zxid can no longer be told";
}
