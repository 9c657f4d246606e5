FROM python:3.13-slim
COPY requirements.txt /src/
RUN pip install --no-cache-dir --no-deps -r /src/requirements.txt
COPY . /src
RUN pip install --no-cache-dir --no-deps /src && rm -r /src \
    && useradd --system --home-dir /var/lib/skyfare skyfare && install -d -o skyfare -m 700 /var/lib/skyfare
USER skyfare
ENV SKYFARE_HOME=/var/lib/skyfare SKYFARE_DEPLOY=1
VOLUME /var/lib/skyfare
EXPOSE 8642
CMD ["skyfare", "server", "start", "--deploy", "--port", "8642", "--host", "0.0.0.0"]
