//! The library as an application sees it: nodes, clients and recipes in one process.

mod cluster;
mod discovery;
mod executor;
mod extensions;
mod hosting;
mod node;
mod probes;
mod recipes;
mod suite;
mod transports;
