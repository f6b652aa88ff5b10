FROM python:3.11-slim AS wheels
COPY . /source
RUN pip wheel --no-cache-dir --wheel-dir /wheels --constraint /source/requirements.lock \
    "/source[postgresql]"

FROM python:3.11-slim
RUN --mount=from=wheels,source=/wheels,target=/wheels \
    pip install --no-cache-dir --no-index --find-links /wheels "ipev[postgresql]"
# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --create-home --uid 10001 ipev \
    && install --directory --owner ipev --mode 700 /state /exchange /data /results
COPY deploy/services.sh /opt/ipev/services.sh
USER 10001
WORKDIR /home/ipev
ENV PYTHONUNBUFFERED=1
CMD ["ipev", "--help"]
