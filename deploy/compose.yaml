# SIGNING_KEY=$(openssl rand -hex 32) LAKE=/path/to/tables docker compose up --build
x-replica: &replica
  build: ..
  read_only: true
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    SIGNING_KEY: ${SIGNING_KEY:?}
  volumes:
  - ./config:/etc/sharing-server:ro  # The folder, so that edits and new recipients show.
  - ${LAKE:?}:/lake:ro

services:
  one: *replica
  two: *replica
  proxy:
    image: nginx:stable-alpine
    depends_on: [one, two]
    ports: ["127.0.0.1:8080:80"]
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    networks:
      default: {ipv4_address: 172.30.0.10}

networks:
  default:
    ipam:
      config: [{subnet: 172.30.0.0/24}]
