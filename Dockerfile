# A static curtsy and the CA roots, in an otherwise empty image.
# To use a binary from elsewhere, replace the first stage: --build-context build=DIR, with DIR/out laid out as below.

FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    scripts/build-static /out/root/usr/local/bin/curtsy
RUN install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/root/etc/ssl/certs/ca-certificates.crt \
    && mkdir -p /out/state/curtsy

FROM scratch
COPY --from=build /out/root/ /
COPY --from=build --chown=65532:65532 /out/state/ /var/lib/
# State goes to /var/lib/curtsy. Unlike CURTSY_STATE_DIR, this leaves the last word to a configuration file.
ENV XDG_STATE_HOME=/var/lib \
    PATH=/usr/local/bin
USER 65532:65532
EXPOSE 4290 4291
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s CMD ["curtsy", "health"]
ENTRYPOINT ["curtsy"]
CMD ["serve"]
