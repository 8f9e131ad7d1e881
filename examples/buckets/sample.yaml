apiVersion: example.org/v1
kind: Bucket
metadata: {name: photos}
spec: {gigabytes: 10}
