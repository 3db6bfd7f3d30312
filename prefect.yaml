# Deploys the flow to a work pool: see docs/prefect.md.
name: offby

# Without a pull step a worker runs in a temporary folder, and deletes it with any results that were written there.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $OFFBY_PROJECT }}"

deployments:
  - name: flights
    entrypoint: offby.orchestration.flow.evaluation_flow
    parameters:
      config: configs/flights.yaml
      name: flights
    work_pool:
      name: offby
    schedules:
      - cron: "0 6 * * *"
        timezone: UTC
    triggers:
      - name: "offby flights: after training"
        expect: [offby.predictions.ready]
        match:
          prefect.resource.id: offby.evaluation.flights
        parameters:
          predictions:
            __prefect_kind: json
            value:
              __prefect_kind: jinja
              template: "{{ (event.payload.get('predictions') or {}) | tojson }}"
          labels:
            __prefect_kind: json
            value:
              __prefect_kind: jinja
              template: "{{ (event.payload.get('labels') or {}) | tojson }}"
