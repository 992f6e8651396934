# docker build -t dpuflow .                   dpuflow inside AMD's Vitis AI image
# docker build -t dpuflow --target slim .     nothing of AMD's
ARG VITIS_AI=xilinx/vitis-ai-pytorch-cpu:ubuntu2004-3.0.0.106

FROM mambaorg/micromamba:2.9.0 AS micromamba

FROM scratch AS source
COPY --from=micromamba /bin/micromamba /bin/micromamba
COPY pyproject.toml README.md LICENSE /
COPY board_profiles /board_profiles
COPY docker /docker
COPY dpuflow /dpuflow
COPY model_recipes /model_recipes
COPY remote /remote
COPY studies /studies
COPY templates /templates

FROM debian:12-slim AS slim
ARG EXTRAS=""
RUN --mount=from=source,target=/source \
    bash /source/docker/install-packages && PATH="/source/bin:$PATH" bash /source/docker/install-dpuflow
WORKDIR /workspace
CMD ["dpuflow", "--help"]

FROM ${VITIS_AI} AS vitis
ARG EXTRAS=""
USER root
RUN --mount=from=source,target=/source \
    bash /source/docker/install-packages && PATH="/source/bin:$PATH" bash /source/docker/install-dpuflow
WORKDIR /workspace
