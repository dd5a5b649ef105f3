# docker build -f docker/cpu.Dockerfile -t gpuforest:cpu .
FROM python:3.12-slim

# Numba's cache is tied to the processor that it was made on, and is filled again on another.
ENV NUMBA_CACHE_DIR=/var/cache/gpuforest/numba MPLCONFIGDIR=/var/cache/gpuforest/matplotlib

COPY . /src
RUN pip install --no-cache-dir "/src[dask]" \
    && gpuforest compile \
    && gpuforest demo \
    && chmod -R a+rwX /var/cache/gpuforest \
    && useradd --create-home --uid 1000 gpuforest

USER 1000
WORKDIR /data
ENTRYPOINT ["gpuforest"]
CMD ["--help"]
