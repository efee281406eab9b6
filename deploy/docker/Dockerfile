# From the top of the clone: docker build -f deploy/docker/Dockerfile -t stream-topk:local .

FROM python:3.11-slim-bookworm AS build
# Add chem for match = "smiles": --build-arg EXTRAS=notify,chem
ARG EXTRAS=notify
COPY . /src
# Polars' usual build needs AVX2. Both are installed, and start.sh picks one.
RUN python -m venv /opt/stream-topk \
    && /opt/stream-topk/bin/pip install --no-cache-dir "/src[${EXTRAS}]" "polars[rtcompat]"
RUN install -m 755 /src/deploy/docker/start.sh /opt/stream-topk/bin/start \
    && install -D -m 644 /src/deploy/stream-topk.toml /opt/stream-topk/etc/stream-topk.toml \
    && mkdir /opt/stream-topk/kernels \
    && /opt/stream-topk/bin/start /opt/stream-topk/bin/python /src/deploy/docker/warm.py \
    && cp -R /tmp/kernels/. /opt/stream-topk/kernels

FROM python:3.11-slim-bookworm
# A new named volume takes its owner from these folders.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /data stream-topk \
    && install -d -o 10001 -g 10001 -m 700 /data /keys \
    && install -d -o 10001 -g 10001 -m 755 /token
COPY --from=build /opt/stream-topk /opt/stream-topk
ENV PATH=/opt/stream-topk/bin:$PATH
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 5750 8750
HEALTHCHECK --start-period=2m \
    CMD ["python", "-c", "from http.client import HTTPConnection as C; c = C('127.0.0.1', 8750); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["start", "stream-topk"]
# It does not start until /keys holds the output of `stream-topk keygen`.
CMD ["serve", "/opt/stream-topk/etc/stream-topk.toml", "--data", "/data", "--keys", "/keys", \
     "--listen", "tcp://0.0.0.0:5750", "--http", "0.0.0.0:8750"]
