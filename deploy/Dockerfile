# From the top of the repository: docker build -f deploy/Dockerfile -t IMAGE .

FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release --locked -p hsm-operator -p hsm-agent -p kubectl-hsm \
    && cd target/release && install -D --strip -t /out hsm-operator hsm-agent kubectl-hsm

# Debian 12, for its OpenSC 0.23.
FROM docker.io/library/debian:12-slim
RUN --mount=source=deploy/runtime.sh,target=/runtime.sh sh /runtime.sh
COPY --from=build /out/ /usr/local/bin/
ENV TPM2_PKCS11_STORE=/var/lib/hsm-agent/tokens \
    TPM2_PKCS11_TCTI=device:/dev/tpmrm0
LABEL org.opencontainers.image.title=hsm-secrets-operator \
    org.opencontainers.image.licenses=Apache-2.0
USER 65532:65532
CMD ["/usr/local/bin/hsm-operator", "--help"]
