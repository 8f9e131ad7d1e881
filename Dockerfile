# docker build .                    the image for clusters: reconfleet, OpenTofu and git
# docker build --target sandbox .   the same plus the local world, for docker-compose.yml
#
# Whatever is downloaded comes before the source, so an edit to the source repeats no download.

FROM python:3.11-slim AS base
ENV PATH=/opt/reconfleet/bin:$PATH \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PIP_NO_CACHE_DIR=1 \
    PYTHONUNBUFFERED=1
WORKDIR /src

# Only these lists leave the stage, so the rest of pyproject.toml can change freely too.
FROM base AS requirements
COPY pyproject.toml ./
RUN python -c 'import pathlib, tomllib; \
project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]; \
pathlib.Path("requirements.txt").write_text("\n".join(project["dependencies"]))'

# pip compiles bytecode as it installs. It must: at run time the files are read-only.
FROM base AS dependencies
COPY constraints.txt ./
COPY --from=requirements /src/requirements.txt ./
RUN python -m venv /opt/reconfleet && /opt/reconfleet/bin/pip install -c constraints.txt -r requirements.txt

FROM dependencies AS sandbox-dependencies
RUN pip install -c constraints.txt cryptography

# What builds and downloads. None of it goes into an image.
FROM base AS tools
COPY constraints.txt ./
RUN python -m venv /opt/reconfleet && /opt/reconfleet/bin/pip install -c constraints.txt py-rattler 'setuptools>=77'

FROM tools AS downloader
ENV XDG_CACHE_HOME=/opt/cache
COPY app/core/errors.py app/core/
COPY app/sandbox/binaries.py app/sandbox/errors.py app/sandbox/

# The same pinned OpenTofu that the tests run.
FROM downloader AS tofu
RUN cp "$(python -c 'from app.sandbox.binaries import tool; print(tool("tofu"))')" /tofu

FROM downloader AS programs
RUN python -c 'from app.sandbox.binaries import fetch; fetch()' \
    && cd /opt/cache/reconfleet/* \
    && rm -r downloads etcd-*/bin/etcdctl redis-*/include redis-*/share \
    && find kubernetes-*/bin -type f \
        ! -name kube-apiserver ! -name kube-controller-manager ! -name kubectl -delete

FROM tools AS source
COPY pyproject.toml README.md LICENSE ./
COPY app app
COPY tasks tasks
RUN pip install --no-deps --no-build-isolation --root /installed .

FROM base AS runtime
RUN printf 'path-exclude=/usr/share/%s/*\n' locale man > /etc/dpkg/dpkg.cfg.d/reconfleet \
    && apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl git openssh-client tini \
    && apt-get clean \
    && rm -r /var/lib/apt/lists/* \
    && groupadd --gid 65532 reconfleet \
    && useradd --uid 65532 --gid 65532 --create-home --no-log-init reconfleet \
    && install --directory --owner 65532 --group 65532 /tf
WORKDIR /home/reconfleet
# tini reaps the provider processes that a killed Terraform run leaves behind.
ENTRYPOINT ["tini", "--"]
CMD ["reconfleet", "--help"]

FROM runtime AS sandbox
ENV XDG_CACHE_HOME=/opt/cache
COPY --from=programs /opt/cache /opt/cache
# A new named volume takes its owner from the folder that it covers.
RUN install --directory --owner 65532 --group 65532 /sandbox \
    && ln -s /opt/cache/reconfleet/*/kubernetes-client-*/bin/kubectl \
        /opt/cache/reconfleet/*/opentofu-*/bin/tofu /usr/local/bin/
COPY --from=sandbox-dependencies /opt/reconfleet /opt/reconfleet
COPY --from=source /installed /
USER 65532:65532

FROM runtime AS production
COPY --from=tofu /tofu /usr/local/bin/tofu
COPY --from=dependencies /opt/reconfleet /opt/reconfleet
COPY --from=source /installed /
USER 65532:65532
