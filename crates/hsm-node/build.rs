//! Generates the gRPC code, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(
        ["csi.proto", "device_plugin.proto", "registration.proto", "report.proto"],
        ["proto"],
    )?;
    tonic_prost_build::configure().build_transport(false).compile_fds(files)?;
    Ok(())
}
