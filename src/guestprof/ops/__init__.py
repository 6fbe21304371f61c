"""One operation for each verb: options go in, and a result and notices come out."""
