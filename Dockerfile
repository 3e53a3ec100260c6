FROM python:3.14-slim

COPY pyproject.toml constraints.txt README.md /src/
COPY hpo /src/hpo
RUN pip install --no-cache-dir -c /src/constraints.txt /src

# Any user may write here, so a container can run as the owner of the mounted folder.
RUN useradd --uid 1000 hpo && install -d -m 1777 /cache /project
ENV HOME=/tmp HPO_CACHE=/cache/distances NUMBA_CACHE_DIR=/cache/compiled
USER 1000
WORKDIR /project

CMD ["hpo", "--help"]
