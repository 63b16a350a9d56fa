# From the project's root: docker build --file deploy/Dockerfile --tag settlehook .
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 settlehook && install -d -o settlehook /var/lib/settlehook
COPY --from=build /source/target/release/settlehook /usr/local/bin/
USER 10001
ENV SETTLEHOOK_CONFIG=/etc/settlehook/settlehook.toml
EXPOSE 8080 8081
ENTRYPOINT ["settlehook"]
CMD ["serve", "--log-format", "json"]
