#!/usr/bin/env bash
# Spark starts its pods with the argument `driver` or `executor`, and leaves their meaning to the image. PyPI's package has no such script.
set -euo pipefail
role=$1
shift

case $role in
  submit) exec "$SPARK_HOME/bin/spark-submit" "$@" ;;
  driver) exec "$SPARK_HOME/bin/spark-submit" --deploy-mode client --conf "spark.driver.bindAddress=$SPARK_DRIVER_BIND_ADDRESS" "$@" ;;
  executor)
    options=()
    for ((n = 0; ; n++)); do
      variable=SPARK_JAVA_OPT_$n
      [[ -v $variable ]] || break
      options+=("${!variable}")
    done
    exec java "${options[@]}" "-Xmx$SPARK_EXECUTOR_MEMORY" --class-path "$SPARK_CONF_DIR:$SPARK_HOME/jars/*" \
      org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend \
      --app-id "$SPARK_APPLICATION_ID" --driver-url "$SPARK_DRIVER_URL" --resourceProfileId "$SPARK_RESOURCE_PROFILE_ID" \
      --executor-id "$SPARK_EXECUTOR_ID" --podName "$SPARK_EXECUTOR_POD_NAME" --hostname "$SPARK_EXECUTOR_POD_IP" \
      --cores "$SPARK_EXECUTOR_CORES"
    ;;
  *) echo "entrypoint.sh: unknown role $role" >&2 && exit 2 ;;
esac
