# Replies for 03-your-own-tools.ipynb. The calls in them really run.
- prompt: in stock
  replies:
    - calls: [{name: stock, arguments: {item: pens}}]
    - text: "There are {result} pens in stock."
- prompt: order
  replies:
    - calls: [{name: order, arguments: {item: pens, count: 500}}]
    - calls: [{name: order, arguments: {item: pens, count: 100}}]
    - text: "The larger order was declined, so I placed a smaller one: {result}"
