#!/bin/sh
# A worker touches `alive` each time it asks for orders, whether or not the service answers:
# an outage of the service must not get workers restarted.
find "$STEPCELL_DATA_DIR/workers" -maxdepth 2 -name alive -mmin -2 | grep -q .
