//! The library as an application sees it: nodes, clients and recipes in one process.

mod cluster;
mod extensions;
mod node;
mod probes;
mod recipes;
mod suite;
mod transports;
