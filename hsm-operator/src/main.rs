//! Mirrors secrets across hardware security modules and delivers them to Kubernetes.

fn main() -> std::process::ExitCode {
    hsm_operator::run(std::env::args_os())
}
