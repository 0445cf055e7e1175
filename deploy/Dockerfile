# Build from the repository's root:  docker build -f deploy/Dockerfile -t fyke .
# BASE is any image with glibc and `python3` 3.11 or later, with its venv module.
ARG BASE=python:3.13-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1
COPY requirements.txt /source/
RUN python3 -m venv /opt/fyke \
 && /opt/fyke/bin/pip install --only-binary :all: --no-deps -r /source/requirements.txt
COPY pyproject.toml README.md LICENSE /source/
COPY service /source/service
RUN /opt/fyke/bin/pip install --no-deps /source \
 && /opt/fyke/bin/pip check \
 && /opt/fyke/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
COPY --from=build /opt/fyke /opt/fyke
RUN echo 'fyke:x:10001:10001::/var/cache/fyke:/usr/sbin/nologin' >> /etc/passwd \
 && echo 'fyke:x:10001:' >> /etc/group \
 && install -d -o 10001 -g 10001 /var/cache/fyke
# No compiled kernel is baked in: code for the builder's CPU could crash on another, and code for
# any CPU would lack vector instructions. The first start compiles into the cache, keyed by CPU.
ENV PATH=/opt/fyke/bin:$PATH \
    FYKE_CACHE_DIR=/var/cache/fyke \
    TMPDIR=/var/cache/fyke
VOLUME /var/cache/fyke
USER 10001:10001
EXPOSE 8080
ENTRYPOINT ["fyke"]
CMD ["serve", "/etc/fyke/fyke.toml"]
