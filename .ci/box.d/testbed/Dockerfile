FROM localhost/python:1
RUN echo dev:x:1234:1234::/home/dev:/bin/sh >>/etc/passwd && echo dev:x:1234: >>/etc/group \
 && mkdir -p /home/dev /testbed /opt/project/bin && cd /testbed \
 && printf 'def add(a, b):\n    return a - b\n' >calc.py \
 && printf '#!/bin/sh\ncd /testbed && exec python3 -B -c "import calc; assert calc.add(2, 3) == 5"\n' >/opt/project/bin/check \
 && chmod +x /opt/project/bin/check \
 && git init -q -b main --template= && git add . && git -c user.name=dev -c user.email=dev@example.com commit -qm Start \
 && chown -R dev:dev /home/dev /testbed
ENV PATH=/opt/project/bin:/usr/bin:/bin BED=prepared
USER dev
WORKDIR /testbed
