# An image for a farm's nodes, which get their targets from the store: docker build -f Containerfile -t squall:0.1.0 .
# Its C library must be no older than the one that the targets were built with.
FROM rust:1.100-bookworm AS build
COPY Cargo.toml Cargo.lock README.md /squall/
COPY fuzzer /squall/fuzzer
COPY targets /squall/targets
COPY corpus /squall/corpus
RUN cargo build --release --locked --manifest-path /squall/Cargo.toml

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -r /var/lib/apt/lists
COPY --from=build /squall/target/release/squall /usr/local/bin/
USER 65534
