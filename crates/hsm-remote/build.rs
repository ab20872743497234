//! Generates the gRPC code, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let secret = [
        "Blindspots",
        "ChangePinRequest",
        "Entry",
        "InventoryReply",
        "LegacyObject",
        "LegacyReply",
        "ReadReply",
        "StoreRequest",
        "StoreManyRequest",
    ];
    tonic_prost_build::configure()
        .build_transport(false)
        .bytes(".")
        .skip_debug(secret.map(|message| format!(".hsm.secrets.v1.{message}")))
        .compile_fds(protox::compile(["device.proto"], ["proto"])?)?;
    Ok(())
}
