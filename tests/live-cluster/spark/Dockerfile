# Spark as PyPI has it. images.sh gives the context `packages`, where pip has installed requirements.txt.
ARG BASE=debian:bookworm-slim
FROM ${BASE}
# The JRE's package fails to install without the manual's directory.
RUN mkdir -p /usr/share/man/man1 && apt-get update -qq \
    && apt-get install -qq --no-install-recommends openjdk-17-jre-headless procps python3 >/dev/null \
    && apt-get clean && useradd --uid 1000 --create-home spark
COPY --from=packages /pyspark /opt/spark
COPY entrypoint.sh app.py /opt/
ENV SPARK_HOME=/opt/spark
USER 1000:1000
WORKDIR /home/spark
ENTRYPOINT ["/opt/entrypoint.sh"]
