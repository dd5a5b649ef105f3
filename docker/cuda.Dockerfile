# docker build -f docker/cuda.Dockerfile -t gpuforest:cuda .
# The cuda13 extra brings CUDA's libraries, and the NVIDIA Container Toolkit brings the driver.
FROM python:3.12-slim

# CUDA kernels are compiled for the GPU that they meet, so only the CPU's are compiled here.
ENV NUMBA_CACHE_DIR=/var/cache/gpuforest/numba MPLCONFIGDIR=/var/cache/gpuforest/matplotlib \
    CUPY_CACHE_DIR=/var/cache/gpuforest/cupy NVIDIA_DRIVER_CAPABILITIES=compute,utility

COPY . /src
RUN pip install --no-cache-dir "/src[cuda13,dask]" \
    && gpuforest compile \
    && gpuforest demo \
    && chmod -R a+rwX /var/cache/gpuforest \
    && useradd --create-home --uid 1000 gpuforest

USER 1000
WORKDIR /data
ENTRYPOINT ["gpuforest"]
CMD ["doctor"]
