# One image for a server or a client. From the repository's root: docker build -t fedsocial .
FROM python:3.11-slim AS requirements
COPY pyproject.toml .
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    >requirements.txt

FROM python:3.11-slim
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1 \
    FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1 FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION=1
# The CPU build of torch. The default one brings several GB of CUDA.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY constraints.txt /source/
RUN pip install --no-deps --index-url "$TORCH_INDEX" -c /source/constraints.txt torch
COPY --from=requirements requirements.txt /source/
RUN pip install -c /source/constraints.txt -r /source/requirements.txt "setuptools>=77"

# A fresh volume takes its owner from the folder that it is mounted on. Compose's setup mounts them under /sites.
RUN useradd --uid 1000 --home-dir /tmp --no-create-home fedsocial && \
    install -d -o fedsocial -g fedsocial /site /sites/server /sites/client-1 /sites/client-2 /sites/client-3
COPY . /source
RUN pip install --no-deps --no-build-isolation /source
USER 1000:1000
WORKDIR /site
EXPOSE 7470
ENTRYPOINT ["fedsocial"]
CMD ["--help"]
