# Debian's own PostgreSQL and Redis, started as the official images start theirs.
ARG BASE_IMAGE

FROM ${BASE_IMAGE}
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update && apt-get install --yes --no-install-recommends postgresql-17 redis-server
ENV PATH=/usr/lib/postgresql/17/bin:$PATH PGDATA=/var/lib/postgresql/data LANG=C.UTF-8
RUN install -d -o postgres -g postgres -m 700 $PGDATA
COPY start-postgres.sh /
CMD ["sh", "/start-postgres.sh"]
