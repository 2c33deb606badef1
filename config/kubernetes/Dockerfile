# From the project's root: docker build -f config/kubernetes/Dockerfile -t NAME .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package allotter

FROM debian:bookworm-slim
RUN useradd --uid 65532 --user-group --home-dir /var/lib/allotter --create-home allotter
COPY --from=build /source/target/release/allotter /usr/local/bin/allotter
USER 65532:65532
ENTRYPOINT ["allotter"]
CMD ["serve", "--kubernetes"]
