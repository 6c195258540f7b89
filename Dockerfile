FROM python:3.12.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY migrations migrations
COPY monitor monitor
RUN python -m venv /opt/monitor \
    && /opt/monitor/bin/pip install --no-cache-dir --constraint requirements.lock ".[avro,aws,delta,protobuf]"

FROM python:3.12.11-slim-bookworm
RUN useradd --uid 10001 --create-home --home-dir /data monitor
COPY --from=build /opt/monitor /opt/monitor
ENV PATH=/opt/monitor/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /data
EXPOSE 9464
ENTRYPOINT ["monitor"]
CMD ["run", "--listen", "0.0.0.0:9464"]
