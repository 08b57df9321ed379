//! Compiles the schemas with protox, so that no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=schemas");
    let schemas = ["tree.proto", "raft.proto", "files.proto", "peer.proto", "admin.proto"];
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .skip_debug([".zabra.Batch"])
        .build_transport(false)
        .compile_fds(protox::compile(schemas, ["schemas"])?)?;
    Ok(())
}
