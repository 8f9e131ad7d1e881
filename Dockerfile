# docker build .                    the image for clusters: reconfleet, OpenTofu and git
# docker build --target sandbox .   the same plus the local world, for docker-compose.yml

FROM python:3.11-slim AS base
ENV PATH=/opt/reconfleet/bin:$PATH \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PIP_NO_CACHE_DIR=1 \
    PYTHONUNBUFFERED=1

# pip compiles bytecode as it installs. It must: at run time the files are read-only, and
# importing the Kubernetes client from source takes seconds.
FROM base AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY app app
COPY tasks tasks
RUN python -m venv /opt/reconfleet && /opt/reconfleet/bin/pip install -c constraints.txt .

FROM build AS build-sandbox
ENV XDG_CACHE_HOME=/opt/cache
RUN pip install -c constraints.txt '.[sandbox]'

# The same pinned OpenTofu that the tests run.
FROM build-sandbox AS tofu
RUN cp "$(python -c 'from app.sandbox.binaries import tool; print(tool("tofu"))')" /tofu

FROM build-sandbox AS programs
RUN python -c 'from app.sandbox.binaries import fetch; fetch()' \
    && rm -r /opt/cache/reconfleet/*/downloads

FROM base AS runtime
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl git openssh-client tini \
    && rm -r /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --create-home --no-log-init reconfleet \
    && install --directory --owner 65532 --group 65532 /tf
COPY --from=tofu /tofu /usr/local/bin/tofu
WORKDIR /home/reconfleet
# tini reaps the provider processes that a killed Terraform run leaves behind.
ENTRYPOINT ["tini", "--"]
CMD ["reconfleet", "--help"]

FROM runtime AS sandbox
ENV XDG_CACHE_HOME=/opt/cache
COPY --from=programs /opt/reconfleet /opt/reconfleet
COPY --from=programs /opt/cache /opt/cache
# A new named volume takes its owner from the folder that it covers.
RUN install --directory --owner 65532 --group 65532 /sandbox \
    && ln -s /opt/cache/reconfleet/*/kubernetes-client-*/bin/kubectl /usr/local/bin/kubectl
USER 65532:65532

FROM runtime AS production
COPY --from=build /opt/reconfleet /opt/reconfleet
USER 65532:65532
