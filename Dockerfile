# The runtime image needs libgcc_s and a glibc no older than the build image's. It needs no shell.
ARG BUILD_IMAGE=rust:1-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
ARG PROFILE=release
WORKDIR /build
COPY Cargo.toml Cargo.lock ./
COPY src src
RUN cargo install --locked --profile "${PROFILE}" --path . --root /out

FROM ${RUNTIME_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /out/bin/redrive /usr/local/bin/redrive
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
ENV REDRIVE_ADMIN_ADDR=0.0.0.0:9464
EXPOSE 9464
# Liveness only: an outage of the app or of NATS is no reason for a restart.
HEALTHCHECK --interval=10s --timeout=5s --start-period=5s CMD ["/usr/local/bin/redrive", "probe"]
# No shell in between, so that SIGTERM reaches redrive.
ENTRYPOINT ["/usr/local/bin/redrive"]
CMD ["run"]
