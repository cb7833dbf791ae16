# Build with --target operator and --target sidecar. The other targets are the examples.
# With --build-arg BUILD=quick the programs are not optimized, which is enough for trying them.

FROM rust:1.95-bookworm AS source
WORKDIR /source
COPY . .

FROM source AS built
ARG BUILD=release
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
  if [ "$BUILD" = quick ]; then \
    cargo build --locked --profile quick --package sagamesh-sidecar --package sagamesh-gateway --package sagamesh-operator && \
    install -D -t /built target/quick/sagamesh-sidecar target/quick/sagamesh-gateway target/quick/sagamesh-operator; \
  else \
    scripts/build /built && \
    cargo build --locked --profile shipped --package sagamesh-operator && \
    install -D -t /built target/shipped/sagamesh-operator; \
  fi

FROM debian:bookworm-slim AS operator
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists
COPY --from=built /built/sagamesh-operator /built/sagamesh-gateway /usr/local/bin/
USER 7400:7400
ENTRYPOINT ["/usr/local/bin/sagamesh-operator"]

FROM debian:bookworm-slim AS sidecar
RUN apt-get update && apt-get install -y --no-install-recommends iptables nftables && rm -rf /var/lib/apt/lists
COPY --from=built /built/sagamesh-sidecar /usr/local/bin/
USER 7400:7400
ENTRYPOINT ["/usr/local/bin/sagamesh-sidecar"]

FROM source AS build-checkout
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
  cargo build --locked --profile quick --package checkout-services && cp target/quick/checkout-services /

FROM debian:bookworm-slim AS checkout
COPY --from=build-checkout /checkout-services /usr/local/bin/
USER 65534:65534
ENTRYPOINT ["/usr/local/bin/checkout-services"]

FROM source AS build-bank
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
  cargo build --locked --profile quick --package bank-services && cp target/quick/bank-services /

FROM debian:bookworm-slim AS bank
COPY --from=build-bank /bank-services /usr/local/bin/
USER 65534:65534
ENTRYPOINT ["/usr/local/bin/bank-services"]

FROM source AS build-delivery
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
  cargo build --locked --profile quick --package delivery-services && cp target/quick/delivery-services /

FROM debian:bookworm-slim AS delivery
COPY --from=build-delivery /delivery-services /usr/local/bin/
USER 65534:65534
ENTRYPOINT ["/usr/local/bin/delivery-services"]

FROM python:3.13-slim-bookworm AS shop
COPY examples/shop/services /shop
RUN pip install --no-cache-dir --requirement /shop/requirements.txt
USER 65534:65534
ENTRYPOINT ["python", "/shop/main.py"]
