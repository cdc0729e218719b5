FROM python:3.13-slim AS build
COPY pyproject.toml README.md LICENSE /src/
COPY sharing_server /src/sharing_server
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir "/src[all]"

FROM python:3.13-slim
RUN useradd --uid 10001 --create-home --home-dir /var/lib/sharing-server sharing
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
USER 10001
VOLUME /var/lib/sharing-server
EXPOSE 8080
HEALTHCHECK --interval=15s --timeout=5s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8080/healthz')"]
ENTRYPOINT ["sharing-server"]
CMD ["serve", "--config", "/etc/sharing-server/config.yaml", "--port", "8080", "--state-dir", "/var/lib/sharing-server"]
