# The gateway, and the source of the guest for its pods. `make image` builds this, with bin/ as the context.
# All that it needs of its base is the certificates of the public authorities.
ARG BASE=alpine:3
FROM $BASE
COPY redoubt redoubtd /usr/local/bin/
ENV REDOUBT_HOME=/state/redoubt HOME=/tmp XDG_CONFIG_HOME=/etc
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["redoubtd"]
CMD ["serve", "--listen", "0.0.0.0:8080", "--workspace", ""]
