# Build from the repository's root: docker build -f deploy/Dockerfile -t zabra .

# Any image with Rust and a C compiler. One that already has a /rootfs, as `deploy/smoke` makes, is used as is.
ARG BUILDER=rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /source
COPY . .
RUN test -d /rootfs || { cargo build --release --locked && deploy/rootfs /rootfs target/release/zabra; }

# No base image: the program, the C library it links to, and empty directories for the volumes.
FROM scratch
COPY --from=build /rootfs/system/ /
COPY --from=build --chown=1000:1000 /rootfs/volumes/ /
USER 1000:1000
ENV PATH=/bin
VOLUME ["/data", "/datalog"]
EXPOSE 2181 2888 8080
HEALTHCHECK --interval=2s --timeout=4s --start-period=30s --retries=3 CMD ["zabra", "ready"]
ENTRYPOINT ["zabra"]
CMD ["serve", "--from-env"]
