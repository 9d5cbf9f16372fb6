# From the repository's root: docker build --file deploy/Dockerfile --tag flakesift .
#
# The image is a coordinator, a client, and a worker for suites that need only Python. Its base must have a C library
# at least as new as the builder's.
ARG BUILDER_IMAGE=docker.io/library/rust:1-bookworm
ARG BASE_IMAGE=docker.io/library/python:3.13-slim-bookworm

FROM ${BUILDER_IMAGE} AS builder
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package flakesift

FROM ${BASE_IMAGE}
COPY --from=builder /source/target/release/flakesift /usr/local/bin/flakesift
RUN useradd --uid 10001 --user-group --create-home flakesift \
    && install --directory --owner flakesift --group flakesift /data /cache
USER 10001:10001
WORKDIR /home/flakesift
EXPOSE 7433 7434
ENTRYPOINT ["flakesift"]
CMD ["--help"]
