# One image for the web server, the workers and the agent.
# From the repository's root: docker build -f deploy/Dockerfile -t REGISTRY/gpucloud:0.1.0 .
# With --build-arg BASE=IMAGE it builds on any image that has Python 3.11 or newer as `python`, venv and `useradd`.
ARG BASE=python:3.12-slim

# The dependencies have a layer of their own, which a change of the source leaves alone.
FROM ${BASE} AS dependencies
COPY pyproject.toml constraints.txt /source/
RUN python -m venv /opt/gpucloud \
    && python -c "import tomllib; project = tomllib.load(open('/source/pyproject.toml', 'rb'))['project']; \
extras = project['optional-dependencies']; \
print(*project['dependencies'], *extras['postgres'], *extras['s3'], *extras['ec2'], sep='\n')" >/source/requirements.txt \
    && /opt/gpucloud/bin/pip install --no-cache-dir --constraint /source/constraints.txt --requirement /source/requirements.txt

FROM dependencies AS build
COPY README.md /source/
COPY controllers /source/controllers
COPY deploy/chart/rights.yaml /source/deploy/chart/
COPY dashboard /source/dashboard
COPY gpucloud /source/gpucloud
COPY static /source/static
COPY templates /source/templates
RUN /opt/gpucloud/bin/pip install --no-cache-dir --no-deps --no-warn-script-location --root /installed /source

FROM dependencies
RUN useradd --uid 10001 --create-home gpucloud
COPY --from=build /installed/opt/gpucloud /opt/gpucloud
ENV PATH=/opt/gpucloud/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
EXPOSE 8000
CMD ["python", "-m", "dashboard.web", "--bind=*", "--port=8000", "dashboard.asgi:application"]
