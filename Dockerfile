# Build with --target operator and --target sidecar. The other targets are the examples.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
# By itself, since a workspace build would give the sidecar the operator's features.
RUN cargo build --locked --profile sidecar --package sagamesh-sidecar
RUN cargo build --locked --profile sidecar --package sagamesh-gateway
RUN cargo build --locked --release --package sagamesh-operator \
  --package checkout-services --package bank-services --package delivery-services

FROM debian:bookworm-slim AS operator
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists
COPY --from=build /source/target/release/sagamesh-operator /source/target/sidecar/sagamesh-gateway /usr/local/bin/
USER 7400:7400
ENTRYPOINT ["/usr/local/bin/sagamesh-operator"]

FROM debian:bookworm-slim AS sidecar
RUN apt-get update && apt-get install -y --no-install-recommends nftables && rm -rf /var/lib/apt/lists
COPY --from=build /source/target/sidecar/sagamesh-sidecar /usr/local/bin/
USER 7400:7400
ENTRYPOINT ["/usr/local/bin/sagamesh-sidecar"]

FROM debian:bookworm-slim AS checkout
COPY --from=build /source/target/release/checkout-services /usr/local/bin/
USER 65534:65534
ENTRYPOINT ["/usr/local/bin/checkout-services"]

FROM debian:bookworm-slim AS bank
COPY --from=build /source/target/release/bank-services /usr/local/bin/
USER 65534:65534
ENTRYPOINT ["/usr/local/bin/bank-services"]

FROM debian:bookworm-slim AS delivery
COPY --from=build /source/target/release/delivery-services /usr/local/bin/
USER 65534:65534
ENTRYPOINT ["/usr/local/bin/delivery-services"]
