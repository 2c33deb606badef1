# From the project's root: docker build -f config/kubernetes/Dockerfile -t NAME .
# To pack DIR/allotter and compile nothing, add: --build-context program=DIR
ARG BUILDER=rust:1.95-bookworm
ARG BASE=debian:bookworm-slim

FROM ${BUILDER} AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package allotter

FROM scratch AS program
COPY --from=build /source/target/release/allotter /allotter

FROM ${BASE}
RUN useradd --uid 65532 --user-group --home-dir /var/lib/allotter --create-home allotter
COPY --from=program /allotter /usr/local/bin/allotter
USER 65532:65532
ENTRYPOINT ["allotter"]
CMD ["serve", "--kubernetes"]
